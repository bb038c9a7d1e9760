// Reads {connection, steps} as JSON from stdin, and prints each step's result as JSON.
const mysql = require('mysql2/promise');

const decodeValue = (key, value) => value?.date ? new Date(value.date)
  : value?.hex !== undefined ? Buffer.from(value.hex, 'hex') : value;

const encodeValue = (value) => Buffer.isBuffer(value) ? {hex: value.toString('hex')} : value;

async function executeStep(client, {sql, values, text, user, reset}) {
  if (user) return client.changeUser(user).then(() => ({}));
  if (reset) return client.reset().then(() => ({}));
  const [result, fields] = await (text ? client.query(sql, values) : client.execute(sql, values));
  if (!fields) return {affected: result.affectedRows, id: result.insertId};
  return {
    names: fields.map((field) => field.name),
    rows: result.map((row) => row.map(encodeValue)),
  };
}

(async () => {
  const {connection, steps} = JSON.parse(require('fs').readFileSync(0, 'utf8'), decodeValue);
  const client = await mysql.createConnection({
    rowsAsArray: true, dateStrings: true, supportBigNumbers: true, timezone: 'Z',
    maxPreparedStatements: 50, ...connection,
  });
  const results = [];
  for (const step of steps) {
    results.push(await executeStep(client, step).catch((error) => ({error: error.message})));
  }
  console.log(JSON.stringify(results));
  await client.end();
})();
