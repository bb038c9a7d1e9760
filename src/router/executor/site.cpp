#include "router/executor/site.h"

#include <random>

namespace shunt::router {

// Behind a load balancer a KILL may reach another router, where it must hit nobody.
Roster::Roster() : next_(std::random_device()() % 1'000'000'000) {}

uint32_t Roster::enter(const Socket& socket) {
  const std::lock_guard lock(mutex_);
  while (!entries_.emplace(++next_, Entry{&socket}).second) {
  }
  return next_;
}

void Roster::leave(uint32_t client) {
  const std::lock_guard lock(mutex_);
  entries_.erase(client);
}

void Roster::with(uint32_t client, const std::function<void(Entry&)>& action) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(client); found != entries_.end()) action(found->second);
}

size_t Roster::size() {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

void Roster::interrupt_all() {
  const std::lock_guard lock(mutex_);
  for (const auto& [client, entry] : entries_) entry.socket->interrupt();
}

}  // namespace shunt::router
