#include "router/executor/executor.h"

#include "base/strings.h"

namespace shunt::router {
namespace {

// The map's names are in UTF-8.
void check_names(const Query& query) {
  for (const mysql::Token& token : query.tokens()) {
    if (token.is_identifier() &&
        std::ranges::any_of(token.text, [](char c) { return (c & 0x80) != 0; })) {
      throw PreconditionError("names beyond ASCII need the character set utf8mb4");
    }
  }
}

}  // namespace

Executor::Executor(const Site& site, const Client& client, ResponseWriter& reply)
    : site_(site),
      client_(client),
      reply_(reply),
      release_(site.watch.get_snapshot()->get_catalog().server_release),
      settings_(site.watch.get_snapshot()->get_catalog(), client.login),
      links_(site, client, settings_),
      transaction_(links_, settings_),
      gate_(site, links_, transaction_),
      text_keys_([this](const std::string& sql) { return ask_any(sql); }),
      facts_{.connection_id = client.number} {}

uint16_t Executor::status() const {
  return (transaction_.open() ? kInTransaction : 0) | (settings_.autocommit() ? kAutocommit : 0) |
         (quoting().has_backslash_escapes ? 0 : kNoBackslashEscapes);
}

std::string Executor::plain(std::string_view sql) const {
  return sql.contains("/*") ? expand_executable_comments(sql, quoting(), release_)
                            : std::string(sql);
}

void Executor::run(const Query& query, PreparedQuery* prepared) {
  encoding_ = prepared != nullptr ? RowEncoding::kBinary : RowEncoding::kText;
  if (!settings_.speaks_utf8()) check_names(query);
  const bool evaluates = query.handles_rows() || query.words().matches_token("set");
  const auto informed = evaluates ? query.with_facts(facts_) : std::nullopt;
  const Query& meant = informed ? *informed : query;
  if (meant.handles_rows()) {
    rows(meant, prepared);
  } else if (prepared == nullptr) {
    command(meant);
  } else {
    command(meant.with_values(prepared->parameters));
  }
  gate_.rest();
}

PreparedStatementInfo Executor::prepare(uint32_t id, const Query& query) {
  if (query.words().matches_token("explain describe desc") &&
      query.words().matches_token("select format ( with", 1)) {
    throw PreconditionError("EXPLAIN cannot be prepared; send it as text");
  }
  const Passage passage = gate_.to(Route::Kind::kAnywhere);
  PreparedStatementInfo prepared = links_.prepare(passage.route.shards.front(), id, query.sql());
  if (query.count("?") != prepared.parameters.size()) {
    links_.close_statement(id);
    throw PreconditionError(
        "the router and the server count this statement's parameters differently");
  }
  return prepared;
}

SqlError Executor::recover(const SqlError& error) {
  links_.drain();
  SqlError told = transaction_.review(error);
  gate_.rest();
  facts_.row_count = -1;
  last_warnings_ = {{"Error", std::to_string(told.get_code()), told.what()}};
  return told;
}

mysql::QueryResult Executor::ask_any(const std::string& sql) {
  return gate_.to(Route::Kind::kAnywhere).links.front()->execute(sql);
}

void Executor::finish(const Passage& passage, const OkPacket& outcome) {
  facts_.row_count = reply_.has_rows() ? -1 : static_cast<int64_t>(outcome.affected_rows);
  // As on a server, a statement without tables leaves the warnings as they are.
  if (!passage.route.tables.empty() || outcome.warning_count > 0) {
    last_shards_ = passage.route.shards;
    last_warnings_.reset();
  }
  reply_.write_ok(outcome);
}

}  // namespace shunt::router
