#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tutti/comm.h>
#include <tutti/data.h>

#include "examples/train_mlp/flags.h"
#include "examples/train_mlp/model_file.h"

/// The samples of a run: --data; or else Fashion-MNIST, if rank 0 has it; or else generated data.
class Data {
 public:
  /// Collective. Reads them as the model in `start` needs them.
  Data(const tutti::Communicator& world, const Flags& flags, const std::optional<ModelFile>& start);
  /// Samples that another rank has prepared.
  Data(std::string name, tutti::DataSchema schema, tutti::DataSplits splits,
       std::optional<tutti::LabelledData> validation);
  Data(const Data&) = delete;
  Data& operator=(const Data&) = delete;
  ~Data() = default;

  const std::string& name() const { return name_; }
  const std::vector<std::string>& notes() const { return splits_.notes; }
  const tutti::DataSchema& schema() const { return schema_ ? *schema_ : splits_.train.schema(); }

  const tutti::Dataset& train() const;
  // Either may be null.
  const tutti::Dataset* validation() const { return validation_.get(); }
  const tutti::Dataset* test() const { return splits_.test ? &*splits_.test : nullptr; }

 private:
  void hold_out(double fraction, bool standardize);

  std::string name_;
  tutti::DataSplits splits_;
  // The two parts of `splits_.train`, under --validation.
  std::optional<tutti::Subset> train_;
  std::unique_ptr<tutti::Dataset> validation_;
  /// Where the samples do not carry their own.
  std::optional<tutti::DataSchema> schema_;
};

/// Collective. The rows of --predict, or none without that flag.
tutti::UnlabelledData read_rows_to_predict(const tutti::Communicator& world, const Flags& flags,
                                           const tutti::DataSchema& schema);
