// Sets index.codec to best_compression for each created index.
const _ = require('lodash');

module.exports = {
  type: 'index',
  predicate: () => true,
  mutate: (index) => _.set(index, 'settings.index.codec', 'best_compression'),
};
