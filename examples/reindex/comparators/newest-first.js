// Sorts index names that end in a YYYY-MM-DD date in descending date order.
module.exports = (lhs, rhs) => rhs.slice(-10).localeCompare(lhs.slice(-10));
