#include <iostream>
#include <vector>

#include <tutti/comm.h>

int main() try {
  const tutti::Communicator world = tutti::init();
  std::vector<int> values(1000, world.rank() + 1);
  world.all_reduce(values);
  try {
    world.broadcast(values, world.size());
  } catch (const tutti::Error&) {
    // An error was caught by its type, across the library's boundary.
    if (world.is_main()) std::cout << world.size() << " ranks summed to " << values.back() << '\n';
  }
  world.close();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
