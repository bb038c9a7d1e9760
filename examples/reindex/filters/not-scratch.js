// Excludes the documents of each index whose mapping sets _meta.scratch.
module.exports = (index) => !index.mappings._meta?.scratch;
