#include <glog/logging.h>
#include "chain.h"

static bool checks;
static inline void fail() { CHECK(!checks); *nowhere = 1; }

int main(int argc, char **argv) {
  google::InitGoogleLogging(argv[0]);
  FLAGS_logtostderr = true;
  checks = argc > 1;
  if (!checks) google::InstallFailureSignalHandler();
  return work(argc) + 1;
}
