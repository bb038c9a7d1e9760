#pragma once

#include "dml/options.h"

namespace shunt::dml {

// Returns a job that runs one DELETE, UPDATE or INSERT ... SELECT as many small transactions.
// Throws PreconditionError if the statement cannot be chunked safely.
std::unique_ptr<job::Job> make_dml_job(const mysql::Endpoint& endpoint, DmlOptions options);

}  // namespace shunt::dml
