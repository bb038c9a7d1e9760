// Adds the field `day`, the UTC date of @timestamp, to each document.
const moment = require('moment');

module.exports = {
  type: 'data',
  predicate: (doc) => '@timestamp' in doc._source,
  mutate(doc) {
    doc._source.day = moment.utc(new Date(doc._source['@timestamp'])).format('YYYY-MM-DD');
    return doc;
  },
};
