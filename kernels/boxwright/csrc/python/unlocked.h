// Compute without Python's lock, and take it back without going to sleep if that can be helped.
//
// A thread that finds the lock taken sleeps, and takes about as long to wake as a `detect` does to run. But a thread
// that has just left the core usually gives the lock up again within microseconds, on its next call. So the others wait
// awake for that, briefly. It is only a hint: the lock itself still does all the excluding.
// benchmarks/threads.py shows the gain, which is largest for calls that take tens of microseconds.

#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace boxwright {

class Unlocked {
    using Clock = std::chrono::steady_clock;
    static constexpr std::chrono::microseconds LONGEST_WAIT{80};
    static inline std::atomic<Clock::time_point> taken_until{Clock::time_point()};

    nanobind::gil_scoped_release released;

public:
    Unlocked() { taken_until = Clock::time_point(); }

    ~Unlocked() {
        for (auto now = Clock::now(), deadline = now + LONGEST_WAIT; now < deadline; now = Clock::now()) {
            auto until = taken_until.load();
            if (until <= now && taken_until.compare_exchange_strong(until, now + LONGEST_WAIT)) return;
            std::this_thread::yield();
        }
    }
};

template <class Work>
auto without_lock(Work work) {
    const Unlocked unlocked;
    return work();
}

}  // namespace boxwright
