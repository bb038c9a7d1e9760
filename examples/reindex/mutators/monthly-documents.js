// Routes the documents of a daily index (logs-2026-01-31) to a monthly index (logs-2026-01).
const moment = require('moment');

const DATE_SUFFIX = /\d{4}-\d\d-\d\d$/;

module.exports = {
  type: 'data',
  predicate: (doc) => DATE_SUFFIX.test(doc._index),
  mutate(doc) {
    doc._index = doc._index.replace(DATE_SUFFIX, (date) => moment.utc(date).format('YYYY-MM'));
    return doc;
  },
};
