#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/launch.h"
#include "tests/support/scratch.h"

namespace tutti::test {
namespace {

std::string output_of(Words command, const std::string& example, const Words& arguments = {}) {
  command.push_back(program_path("examples/" + example));
  const Finished job = run_under(command, arguments);
  EXPECT_EQ(job.status, 0) << job.err;
  return job.out;
}

double last_loss(const std::string& output) { return std::stod(output.substr(output.rfind(' '))); }

TEST(Examples, TheCProgramFitsItsLine) {
  EXPECT_EQ(output_of(tutti_run(3), "c_api"), "3 ranks found y = 3.00x + 1.00\n");
}

TEST(Examples, TheCProgramResumesToTheSameBits) {
  const Scratch folder;
  // Both steps lie within an epoch, and long before the line is found.
  output_of(tutti_run(3), "c_api", {folder.path("straight"), "13"});
  output_of(tutti_run(3), "c_api", {folder.path("resumed"), "7"});
  EXPECT_THAT(output_of(tutti_run(3), "c_api", {folder.path("resumed"), "13"}),
              ::testing::StartsWith("resuming after step 7\n3 ranks"));
  EXPECT_EQ(read_file(folder.path("resumed")), read_file(folder.path("straight")));
  EXPECT_EQ(output_of(tutti_run(2), "c_api", {folder.path("resumed")}),
            "resuming after step 13\n2 ranks found y = 3.00x + 1.00\n");
}

TEST(Examples, TheOutsideBackendCarriesAJob) {
  EXPECT_EQ(output_of(tutti_run(3), "own_backend"), "socket summed to 6\n");
}

TEST(Examples, TheCustomModuleLearnsWhatNoLinearModelCan) {
  const std::string output = output_of(tutti_run(2), "custom_module");
  EXPECT_THAT(output, ::testing::StartsWith("2 ranks"));
  EXPECT_LT(last_loss(output), 0.01);  // A linear one stays near 1/9.
}

TEST(Examples, TheCnnTellsDarkImagesFromStripedOnes) {
  using namespace std::string_literals;
  const Scratch folder;
  // Five, so that one rank's test batch is shorter.
  std::string images = "\0\0\x08\x03\0\0\0\x05\0\0\0\x1c\0\0\0\x1c"s;
  std::string labels = "\0\0\x08\x01\0\0\0\x05"s;
  for (const char label : {0, 1, 0, 1, 1}) {
    labels += label;
    for (int pixel = 0; pixel < 28 * 28; ++pixel) images += label * pixel % 2 == 0 ? '\0' : '\xff';
  }
  for (const std::string split : {"train", "t10k"}) {
    folder.write(split + "-images-idx3-ubyte", images);
    folder.write(split + "-labels-idx1-ubyte", labels);
  }
  const std::string output = output_of(tutti_run(2), "cnn", {folder.path(), "5"});
  EXPECT_THAT(output, ::testing::StartsWith("epoch 1: "));
  EXPECT_THAT(output, ::testing::EndsWith("test accuracy 1\n"));
}

TEST(Examples, TheCnnNamesABadNumberOfEpochs) {
  const Finished finished = run({program_path("examples/cnn"), "data", "many"});
  EXPECT_EQ(finished.status, 2);
  EXPECT_EQ(finished.err, "EPOCHS is \"many\". Give a number above 0.\n");
}

TEST(Examples, TheEigenTrainerMatchesOneRankAndResumes) {
  const Scratch folder;
  const std::string whole = output_of(tutti_run(3), "eigen_trainer", {folder.path("whole"), "4"});
  const std::string alone = output_of({}, "eigen_trainer", {folder.path("alone"), "4"});
  EXPECT_LT(last_loss(whole), last_loss(lines_of(whole).at(0)) * 0.7);
  EXPECT_NEAR(last_loss(whole), last_loss(alone), 1e-4);

  const std::string begun = output_of(tutti_run(3), "eigen_trainer", {folder.path("halves"), "2"});
  EXPECT_EQ(begun + output_of(tutti_run(3), "eigen_trainer", {folder.path("halves"), "4"}), whole);
}

#ifdef TUTTI_MPIEXEC
TEST(Examples, TheMpiProgramHandsOverItsHalves) {
  EXPECT_EQ(output_of({TUTTI_MPIEXEC, "-n", "4"}, "mpi_handover"),
            "even ranks sum to 2, odd to 4\n");
}
#endif

}  // namespace
}  // namespace tutti::test
