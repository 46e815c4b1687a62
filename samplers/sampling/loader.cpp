#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include <tutti/loader.h>

#include "core/base/fail.h"
#include "core/base/threads.h"
#include "core/device/device.h"
#include "samplers/sampling/pass.h"

namespace tutti {

using namespace detail;

namespace {

/// Room for one batch, used again and again.
class Slot {
 public:
  Slot(const std::vector<Field>& fields, std::size_t capacity) {
    for (const Field& field : fields) {
      const std::size_t width = TensorInfo{.shape = field.shape}.count();
      widths_.push_back(width);
      bytes_.push_back(capacity * width * size_of(field.dtype));
      memory_.push_back(allocate(Device::cpu(), bytes_.back()));
      views_.emplace_back(memory_.back().get(), 0, field.dtype);
      std::vector<std::int64_t>& shape = batch_.fields.emplace_back().shape;
      shape = field.shape;
      shape.insert(shape.begin(), 0);
    }
  }

  void fill(const Dataset& dataset, const EpochPass& pass, std::size_t number) noexcept {
    try {
      static_cast<IndexBatch&>(batch_) = pass.make(number, indices_);
      for (std::size_t field = 0; field < views_.size(); ++field) {
        views_[field] = {memory_[field].get(), batch_.size() * widths_[field],
                         views_[field].dtype()};
      }
      if (batch_.size() > 0) dataset.get_batch(batch_.indices, views_);
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  const Batch& deliver(Device device) {
    if (error_) std::rethrow_exception(error_);
    for (std::size_t field = 0; field < views_.size(); ++field) {
      const View made = views_[field];
      BatchField& given = batch_.fields[field];
      given.owner = device.is_cpu() ? memory_[field] : upload(made, device);
      given.data = {given.owner.get(), made.count(), made.dtype(), device};
      given.shape.front() = static_cast<std::int64_t>(batch_.size());
    }
    return batch_;
  }

  /// Once the loop is done with its batch. Memory that the loop has kept is left to it.
  void take_back() {
    for (std::size_t field = 0; field < memory_.size(); ++field) {
      batch_.fields[field].owner = nullptr;
      if (memory_[field].use_count() > 1) memory_[field] = allocate(Device::cpu(), bytes_[field]);
    }
  }

 private:
  std::vector<std::size_t> indices_;
  // One of each for every field.
  std::vector<std::size_t> widths_;
  std::vector<std::size_t> bytes_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<View> views_;

  Batch batch_;
  std::exception_ptr error_;
};

/// One loop over a loader. Batch n is made in slot n modulo their number, by whichever worker is
/// free, so the order does not depend on the workers.
class LoaderLoop {
 public:
  LoaderLoop(const Dataset& dataset, DistributedSampler& sampler, const LoaderOptions& options)
      : dataset_(dataset), options_(options), pass_(sampler, options.batch_size) {
    const std::vector<Field> fields = dataset.fields();
    const std::size_t ahead = static_cast<std::size_t>(options.workers) * options.prefetch;
    while (slots_.size() <= std::min(ahead, pass_.batch_count())) {
      slots_.emplace_back(fields, pass_.largest_batch());
    }
    ready_.resize(slots_.size());
  }
  LoaderLoop(const LoaderLoop&) = delete;
  LoaderLoop& operator=(const LoaderLoop&) = delete;

  ~LoaderLoop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    slot_freed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  const Batch* next() {
    if (pass_.finish()) return nullptr;
    const std::size_t number = pass_.next();
    if (number > 0) slots_[(number - 1) % slots_.size()].take_back();
    Slot& slot = slots_[number % slots_.size()];
    if (options_.workers == 0) {
      slot.fill(dataset_, pass_, number);
    } else {
      wait_for(number);
    }
    const Batch& batch = slot.deliver(options_.device);
    pass_.take();
    return &batch;
  }

 private:
  void wait_for(std::size_t number) {
    while (std::ssize(workers_) < options_.workers) {
      workers_.reserve(options_.workers);
      workers_.push_back(start_thread("tutti-loader", [this] { work(); }));
    }
    std::unique_lock lock(mutex_);
    wanted_ = number;
    slot_freed_.notify_one();
    batch_made_.wait(lock, [&] { return ready_[number % slots_.size()] == number + 1; });
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      slot_freed_.wait(lock, [&] {
        return stopping_ || started_ < std::min(wanted_ + slots_.size(), pass_.batch_count());
      });
      if (stopping_) return;
      const std::size_t number = started_++;
      lock.unlock();
      slots_[number % slots_.size()].fill(dataset_, pass_, number);
      lock.lock();
      ready_[number % slots_.size()] = number + 1;
      batch_made_.notify_one();
    }
  }

  const Dataset& dataset_;
  LoaderOptions options_;
  EpochPass pass_;
  std::vector<Slot> slots_;
  std::vector<std::thread> workers_;

  std::mutex mutex_;
  std::condition_variable slot_freed_;
  std::condition_variable batch_made_;
  /// For each slot, one more than the number of the batch in it.
  std::vector<std::size_t> ready_;
  /// The loop is done with all batches before this one.
  std::size_t wanted_ = 0;
  std::size_t started_ = 0;
  bool stopping_ = false;
};

}  // namespace

Dataset::~Dataset() = default;

void Dataset::get_batch(std::span<const std::size_t> indices, std::span<const View> batch) const {
  std::vector<View> sample(batch.size());
  for (std::size_t row = 0; row < indices.size(); ++row) {
    for (std::size_t field = 0; field < batch.size(); ++field) {
      const std::size_t width = batch[field].count() / indices.size();
      sample[field] = batch[field].slice(row * width, width);
    }
    get(indices[row], sample);
  }
}

struct Loader::State {
  const Dataset& dataset;
  DistributedSampler& sampler;
  LoaderOptions options;
};

Loader::Loader(const Dataset& dataset, DistributedSampler& sampler, const LoaderOptions& options)
    : state_(std::make_shared<State>(State{dataset, sampler, options})) {
  if (sampler.size() != dataset.size()) {
    refuse("the sampler deals {} samples, but the data set has {}", sampler.size(), dataset.size());
  }
  if (options.batch_size == 0 || options.prefetch < 1 || options.workers < 0) {
    refuse("a loader needs a batch size and a prefetch of at least 1, and 0 or more workers");
  }
  for (const Field& field : dataset.fields()) {
    for (const std::int64_t length : field.shape) {
      if (length < 0) refuse("a field of the data set has the length {}", length);
    }
  }
  require_device(options.device);
}

Batches<Batch> Loader::batches() {
  const auto loop = std::make_shared<LoaderLoop>(state_->dataset, state_->sampler, state_->options);
  return Batches<Batch>([loop] { return loop->next(); });
}

}  // namespace tutti
