#include "examples/train_mlp/model_file.h"

#include <filesystem>
#include <span>
#include <stdexcept>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <tutti/helpers.h>
#include <tutti/nn/checkpoint.h>

#include "examples/train_mlp/json.h"

namespace {

/// Every other module of the `Sequential` is a `Linear`.
Widths widths_in(const tutti::SafetensorsFile& file) {
  Widths widths;
  for (int module = 0; file.contains(fmt::format("{}.weight", module)); module += 2) {
    const tutti::TensorInfo& weight = file.info(fmt::format("{}.weight", module));
    if (weight.shape.size() != 2 || weight.count() == 0) return {};
    if (widths.empty()) widths.push_back(weight.shape[1]);
    widths.push_back(weight.shape[0]);
  }
  return widths;
}

std::span<const std::int64_t> hidden_of(const Widths& widths) {
  return std::span(widths).subspan(1, widths.size() - 2);
}

/// Collective. Only rank 0 needs to have the file.
ModelFile inspect(const tutti::Communicator& world, const std::string& path, const Flags& flags) {
  std::string summary;
  tutti::on_main(world, [&] {
    const tutti::SafetensorsFile file(path);
    summary =
        to_json(FileSummary{widths_in(file), file.contains("sampler/epoch"), file.metadata()});
  });
  auto [widths, is_checkpoint, metadata] = parse_summary(world.all_gather_strings(summary).front());

  ModelFile file{path, is_checkpoint, widths, {}};
  if (!widths.empty()) file.schema = parse_schema(metadata, widths.front(), path);
  if (!is_checkpoint || file.schema || flags.generated_data) return file;
  // An early checkpoint tells only whether there were statistics.
  const bool was_standardized = metadata["settings"].find("--standardize") != path.npos;
  if (was_standardized != flags.reading.standardize) {
    throw std::runtime_error(fmt::format(
        "{} was trained {} --standardize, and holds no statistics. Give the same data and flags.",
        path, was_standardized ? "with" : "without"));
  }
  return file;
}

}  // namespace

std::optional<ModelFile> inspect_start(const tutti::Communicator& world, const Flags& flags) {
  std::error_code error;
  if (flags.resume &&
      tutti::any(world, world.is_main() && std::filesystem::exists(flags.checkpoint, error))) {
    return inspect(world, flags.checkpoint, flags);
  }
  if (flags.init.empty()) return {};
  ModelFile file = inspect(world, flags.init, flags);
  // In a later generation, that run may be this one.
  if (file.is_checkpoint && same_file(flags.init, flags.checkpoint) &&
      world.job().generation == 0) {
    throw std::runtime_error(flags.init +
                             " holds a run, which a new one would overwrite. Give --resume, or "
                             "another --checkpoint.");
  }
  return file;
}

Widths choose_widths(const tutti::DataSchema& schema, const Flags& flags,
                     const std::optional<ModelFile>& start) {
  const bool follows_file = !flags.hidden_is_given && start && !start->widths.empty();
  const std::span hidden = follows_file ? hidden_of(start->widths) : std::span(flags.hidden);
  Widths widths = {static_cast<std::int64_t>(schema.features)};
  for (const std::int64_t width : hidden) widths.push_back(width);
  widths.push_back(std::ssize(schema.classes));
  return widths;
}

void load_model(const tutti::Communicator& world, tutti::nn::Module& model, const Widths& widths,
                const ModelFile& file) {
  // Further layers would pass as extra, along with the optimizer.
  if (file.is_checkpoint && file.widths.size() > widths.size()) {
    throw std::runtime_error(fmt::format("{} was trained with --hidden {}. Leave that flag out.",
                                         file.path, fmt::join(hidden_of(file.widths), ",")));
  }
  tutti::LoadReport rest_of_the_run;
  tutti::nn::load_weights(world, model, file.path,
                          {.allow_extra = file.is_checkpoint, .report = &rest_of_the_run});
}

void add_texts(tutti::Checkpoint& checkpoint, tutti::Metadata& texts) {
  for (auto& [name, text] : texts) checkpoint.add(name, text);
}
