#pragma once

#include <optional>

#include "clickhouse/client/table.h"
#include "clickhouse/model/move_options.h"
#include "clickhouse/model/part_move.h"

namespace shunt::clickhouse {

enum class TransferMethod { kLink, kShell, kFetch, kRows };

std::string_view get_method_name(TransferMethod transfer_method);

// Selects the TransferMethod for each PartMove of a table.
class TransportSelector {
 public:
  TransportSelector(const Table& table, const MoveOptions& options);

  // Throws PreconditionError if no method can reach the target shard.
  TransferMethod select_method(const PartMove& part_move) const;
  // Returns the reason why --shell cannot transfer this table's parts, or nullopt if it can.
  const std::optional<std::string>& get_shell_restriction() const { return shell_restriction_; }

 private:
  const Table& table_;
  std::optional<std::string> shell_restriction_;
  TransferMethod cross_shard_method_ = TransferMethod::kRows;
};

}  // namespace shunt::clickhouse
