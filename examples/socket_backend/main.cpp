// Run it with: tutti-run -n 3 own_backend

#include <iostream>
#include <vector>

#include <tutti/comm.h>

#include "socket_backend.h"

int main() try {
  const tutti::Communicator world =
      tutti::init({.backend = "socket", .backends = {{"socket", make_socket_backend}}});
  std::vector<int> values(100000, world.rank() + 1);
  world.all_reduce(values);
  if (world.is_main()) std::cout << world.backend() << " summed to " << values.back() << '\n';
  world.close();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
