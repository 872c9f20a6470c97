// What the stand-in's libraries share. The runtime defines all of it.
#include <stdint.h>

// The registers, in the order of `Registers` in gpu.py. They lie in a file that other processes map too.
enum standin_register {
  LAUNCHES,
  WAITS,
  UPLOADS,
  ILLEGAL_LAUNCHES,
  HELD_BYTES,
  PEAK_BYTES,
  FOREIGN_BYTES,
  IS_STALLED,
  HAS_FAULTED,
  REGISTERS
};

void standin_count(enum standin_register counter);
// Counts a kernel, and gives an error code if no GPU would take the three lengths of its grid or of its block.
int standin_launch(const unsigned *grid, const unsigned *block);
// Takes a `cudaDeviceAttr`, which the driver numbers alike.
int standin_attribute(int attribute);
