#include "router/executor/session.h"

#include <format>

#include "base/strings.h"
#include "router/executor/executor.h"

namespace shunt::router {
namespace {

constexpr std::chrono::seconds kLoginTime(10);
constexpr size_t kLongestLogin = 64 << 10;

// What a client is told of an error. Only SqlError has a code of its own.
SqlError for_client(const Error& error) {
  if (const auto* own = dynamic_cast<const SqlError*>(&error)) return *own;
  const std::string message = std::format("shunt: {}", error.what());
  if (is_instance<PreconditionError>(error)) return {1235, "42000", message};
  return {1429, "HY000", message};
}

class Session {
 public:
  Session(const Site& site, FileDescriptor connection)
      : site_(site),
        socket_(std::move(connection)),
        channel_(socket_, kLongestLogin),
        client_{site.roster.enter(socket_), socket_},
        reply_(channel_, [this] { return status(); }) {}
  Session(const Session&) = delete;
  ~Session() { site_.roster.leave(client_.number); }

  void run() {
    try {
      greet();
      while (!executor_->must_end() && obey(channel_.read_payload())) {
      }
    } catch (const ProtocolError& error) {
      reply_.write_error({1153, "08S01", for_client(error).what()});
    } catch (const RetryableError&) {
      return;
    } catch (const Error& error) {
      reply_.write_error(for_client(error));
    }
    channel_.flush();
  }

 private:
  uint16_t status() const { return executor_->status() | (more_results_ ? kMoreResults : 0); }

  void greet() {
    socket_.set_deadline(Clock::now() + kLoginTime);
    const auto view = site_.watch.get_snapshot();
    const sharding::Catalog& catalog = view->get_catalog();
    // MariaDB 10 puts this before its version, and its clients take it off.
    const bool prefixed =
        catalog.server_release.is_mariadb && catalog.server_release.version_id < 11'00'00;
    greeting_ = {(prefixed ? "5.5.5-" : "") + catalog.server_version + "-shunt", client_.number,
                 generate_nonce(),
                 kBasicCapabilities | kClientFoundRows | kClientIgnoreSpace | kClientInteractive |
                     kClientMultiStatements | kClientPluginAuthLenencData |
                     (site_.client_tls ? kClientSsl : 0),
                 std::string(catalog.server_release.is_mariadb ? kNativePassword : kSha2Password)};
    channel_.write_payload(greeting_.to_payload());
    HandshakeResponse login = HandshakeResponse::parse(channel_.read_payload_unbuffered());
    if (site_.client_tls && (login.capabilities & kClientSsl) != 0) {
      socket_.accept_tls(site_.client_tls);
      login = HandshakeResponse::parse(channel_.read_payload());
    }
    if (site_.requires_tls && !socket_.is_encrypted()) {
      throw SqlError(3159, "HY000", "shunt: this router takes only TLS connections");
    }
    multi_statements_ = (login.capabilities & kClientMultiStatements) != 0;
    admit(login, login.auth_plugin != greeting_.auth_plugin);
    channel_.set_max_payload_bytes(kLongestRequest);
  }

  // `ask_again` is for a proof that may not have been made for this greeting.
  void admit(HandshakeResponse login, bool ask_again) {
    socket_.set_deadline(Clock::now() + kLoginTime);
    std::string nonce = greeting_.nonce;
    if (ask_again && (login.capabilities & kClientPluginAuth) != 0) {
      if (login.auth_plugin != kNativePassword && login.auth_plugin != kSha2Password)
        login.auth_plugin = greeting_.auth_plugin;
      nonce = generate_nonce();
      channel_.write_payload(PayloadWriter()
                                 .write_integer(0xfe, 1)
                                 .write_null_terminated(login.auth_plugin)
                                 .write_null_terminated(nonce)
                                 .payload);
      login.auth_response = channel_.read_payload();
    }
    if (login.auth_response == std::string(1, '\0')) login.auth_response.clear();
    // The shards see the router's address, so their own rules about hosts cannot keep anyone out.
    auto proves = [&](const std::string& password) {
      return is_same_auth_response(compute_auth_response(password, login.auth_plugin, nonce),
                                   login.auth_response) &&
             (!password.empty() || socket_.is_loopback_peer());
    };
    if (std::ranges::none_of(site_.accounts.get_passwords(login.user), proves)) {
      throw SqlError(1045, "28000",
                     std::format("Access denied for user '{}'", login.user.substr(0, 128)));
    }
    if (login.auth_plugin == kSha2Password && !login.auth_response.empty())
      channel_.write_payload("\1\3");
    socket_.set_deadline(std::nullopt);
    executor_.reset();
    client_.login = std::move(login);
    start_afresh();
    executor_->use(client_.login.database);
    reply_.write_ok();
  }

  void start_afresh() {
    statements_.clear();
    executor_.emplace(site_, client_, reply_);
    site_.roster.with(client_.number,
                      [&](Roster::Entry& entry) { entry = {&socket_, client_.login.user}; });
  }

  // Returns false when the client leaves.
  bool obey(std::string_view packet) {
    PayloadReader from(packet);
    const auto command = from.read_fixed_integer<Command>();
    if (command == Command::kQuit) return false;
    if (command == Command::kChangeUser) {
      admit(client_.login.parse_change_user(from.get_remaining_bytes()), true);
      return true;
    }
    ++site_.counts.requests;
    try {
      dispatch(command, from);
    } catch (const ProtocolError&) {
      throw;
    } catch (const Error& error) {
      if (socket_.is_closed_by_peer()) return false;
      ++site_.counts.errors;
      more_results_ = false;
      reply_.write_error(executor_->recover(for_client(error)));
    }
    return true;
  }

  void dispatch(Command command, PayloadReader& from) {
    switch (command) {
      case Command::kQuery:
        return query(from.get_remaining_bytes());
      case Command::kPrepare:
        return prepare(from.get_remaining_bytes());
      case Command::kExecute: {
        PreparedQuery& prepared = statement(from);
        prepared.parameters.bind_values(from.get_remaining_bytes());
        return executor_->run(prepared.query, &prepared);
      }
      case Command::kLongData:
      case Command::kClose: {  // These have no reply, not even an error.
        const auto found = statements_.find(from.read_fixed_integer<uint32_t>());
        if (found == statements_.end()) return;
        if (command == Command::kLongData) {
          return found->second.parameters.add_long_data(from.get_remaining_bytes(),
                                                        kLongestRequest);
        }
        executor_->close_statement(found->first);
        statements_.erase(found);
        return;
      }
      case Command::kFieldList:
        for (const std::string& packet : executor_->list_fields(from.get_remaining_bytes()))
          channel_.write_payload(packet);
        return;
      case Command::kStatistics:
        return channel_.write_payload("A shunt router; ask each shard for its statistics");
      case Command::kSetOption:
        multi_statements_ = from.read_integer(2) == 0;
        return channel_.write_payload(OkPacket{.status_flags = status()}.to_eof_payload());
      case Command::kReset:
        statement(from).parameters.clear_long_data();
        break;
      case Command::kInitDb:
        executor_->use(std::string(from.get_remaining_bytes()));
        break;
      case Command::kResetConnection:
        start_afresh();
        break;
      case Command::kPing:
        break;
      default:
        throw SqlError(1047, "08S01", "Unknown command");
    }
    reply_.write_ok();
  }

  void query(std::string_view text) {
    std::string sql = executor_->plain(text);
    const mysql::SqlMode quoting = executor_->quoting();
    if (!multi_statements_ || !sql.contains(";")) {
      if (sql.size() > RecentQueries::kLongest) return executor_->run({std::move(sql), quoting});
      return executor_->run(recent_.read(std::move(sql), quoting));
    }
    std::vector<std::string> statements = Query::split(sql, quoting);
    for (std::string& each : statements) {
      more_results_ = &each != &statements.back();
      executor_->run({std::move(each), executor_->quoting()});
    }
  }

  void prepare(std::string_view text) {
    Query query(executor_->plain(text), executor_->quoting());
    const uint32_t id = ++last_statement_;
    const PreparedStatementInfo described = executor_->prepare(id, query);
    statements_.emplace(
        id, PreparedQuery{id, std::move(query), StatementParameters(described.parameters.size()),
                          described.fields});
    reply_.write_prepare_response(id, described);
  }

  PreparedQuery& statement(PayloadReader& from) {
    const auto found = statements_.find(from.read_fixed_integer<uint32_t>());
    if (found == statements_.end())
      throw SqlError(1243, "HY000", "Unknown prepared statement handler");
    return found->second;
  }

  const Site& site_;
  Socket socket_;
  PacketChannel channel_;
  Client client_;
  ResponseWriter reply_;
  ServerHandshake greeting_;
  std::optional<Executor> executor_;
  RecentQueries recent_;
  std::map<uint32_t, PreparedQuery> statements_;
  uint32_t last_statement_ = 0;
  bool multi_statements_ = false;
  bool more_results_ = false;
};

}  // namespace

void serve_client(const Site& site, FileDescriptor connection) {
  try {
    Session(site, std::move(connection)).run();
  } catch (const RetryableError&) {
    return;  // The client has gone.
  } catch (const std::exception& error) {
    site.log(std::format("a session ended with an internal error: {}", error.what()));
  }
}

void turn_away(FileDescriptor connection) {
  Socket socket(std::move(connection));
  PacketChannel channel(socket, 0);
  try {
    channel.write_payload(SqlError(1040, "08004", "Too many connections").to_payload());
    channel.flush();
  } catch (const RetryableError&) {
    return;
  }
}

}  // namespace shunt::router
