// Counts bank conflicts in shared memory, which has 32 banks of four bytes.
//
// Lanes run one after another here, so the n-th access of each lane by one instruction is taken to
// be one request of the warp. A request is served 128 bytes at a time: all lanes together up to
// four bytes each, by halves for eight, and by quarters for sixteen. Within such a part, each further
// word that is wanted from one bank is a conflict. Lanes that want the same word share it.
#pragma once
#include <algorithm>
#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

class Banks {
 public:
  void note(const void* instruction, int lane, const void* place, size_t bytes) {
    Instruction& own = instructions_[instruction];
    const size_t turn = own.turns[lane]++;
    if (turn == own.requests.size()) own.requests.push_back({});
    own.requests[turn][lane] = reinterpret_cast<uintptr_t>(place) / 4;
    own.words = std::clamp<int>(bytes / 4, 1, 4);
  }

  // Called when the warp's lanes have met again.
  void settle(uint64_t& requests, uint64_t& conflicts) {
    if (instructions_.empty()) return;
    for (auto& [_, instruction] : instructions_)
      for (Request& request : instruction.requests) {
        requests++;
        const int lanes = 32 / instruction.words;
        for (int first = 0; first < 32; first += lanes)
          conflicts += passes(&request[first], lanes, instruction.words) - 1;
      }
    instructions_.clear();
  }

 private:
  using Request = std::array<uintptr_t, 32>;  // each lane's first word, or 0 if it takes no part

  struct Instruction {
    std::vector<Request> requests;
    std::array<size_t, 32> turns = {};
    int words;
  };

  static int passes(uintptr_t* firsts, int lanes, int words) {
    std::sort(firsts, firsts + lanes);
    int wanted[32] = {}, most = 1;
    for (int lane = 0; lane < lanes; lane++)
      if (firsts[lane] && (lane == 0 || firsts[lane] != firsts[lane - 1]))
        for (int word = 0; word < words; word++) most = std::max(most, ++wanted[(firsts[lane] + word) % 32]);
    return most;
  }

  std::unordered_map<const void*, Instruction> instructions_;
};
