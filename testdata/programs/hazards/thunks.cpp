// A call through the second base goes through a thunk that adjusts `this`.
extern "C" {
#include "../common.h"
}

namespace shapes {
KEEP static int measure(int x) { return sink(x + trace); }

struct Named {
  virtual int name() { return 1; }
  int id = 5;
};
struct Sized {
  virtual int size(int scale) = 0;
};
struct Box : Named, Sized {
  int size(int scale) override;
};
KEEP int Box::size(int scale) { return measure(scale * id); }

template <typename T> KEEP T scaled(Sized *shape, T scale) { return shape->size(scale + 1); }
} // namespace shapes

int main() {
  static shapes::Box box;
  shapes::Sized *volatile shape = &box;
  trace = shapes::scaled<int>(shape, one);
  return 0;
}
