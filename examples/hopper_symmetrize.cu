// out = (x + x^T) / 2, with each element read from global memory once.
//
// A cluster of two blocks takes tiles (i, j) and (j, i). Each block has the tensor memory
// accelerator (TMA) deliver one of them to both, then writes its own tile of the result.
#include <cooperative_groups.h>
#include <cuda.h>

using Tile = float[TILE * TILE];
static_assert(TILE * sizeof(float) == 128, "a row must span the swizzle");

// The 128-byte swizzle permutes each row's 16-byte pieces, so a column spreads over the banks.
__device__ int swizzled(int row, int column) { return row * TILE + (column ^ (row % 8 * 4)); }

__device__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// The barrier opens once `bytes` have arrived.
__device__ void expect_bytes(unsigned barrier, unsigned bytes) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ void wait_for(unsigned barrier) {
  for (unsigned open = 0; !open;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(open)
        : "r"(barrier)
        : "memory");
  }
}

// Makes this thread's writes to shared memory visible to TMA.
__device__ void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// TMA counts coordinates from the innermost axis.
__device__ void load_to_both(Tile& tile, const CUtensorMap& map, int row, int column,
                             unsigned barrier) {
  const unsigned short both_blocks = 0b11;
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(tile)),
      "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(both_blocks)
      : "memory");
}

__device__ void store(const Tile& tile, const CUtensorMap& map, int row, int column) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(column), "r"(row), "r"(shared_address(tile))
      : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

// TMA pads loads and clips stores at the matrix's edge, so the kernel needs no size.
__global__ void symmetrize(const __grid_constant__ CUtensorMap x,
                           const __grid_constant__ CUtensorMap out) {
  // The swizzle repeats every 1024 bytes of address.
  __shared__ alignas(1024) Tile tiles[2];
  __shared__ alignas(1024) Tile result;
  __shared__ unsigned long long arrived;

  const int i = blockIdx.y, j = blockIdx.z;
  if (i > j) return;  // Both blocks of the cluster leave.
  const auto cluster = cooperative_groups::this_cluster();
  const int rank = cluster.block_rank();
  const int top = (rank ? j : i) * TILE, left = (rank ? i : j) * TILE;
  const unsigned barrier = shared_address(&arrived);
  const bool leader = threadIdx.x == 0;

  if (leader) expect_bytes(barrier, sizeof(tiles));
  publish();
  cluster.sync();  // Both barriers must be ready before either block sends.
  if (leader) load_to_both(tiles[rank], x, top, left, barrier);
  wait_for(barrier);

  for (int index = threadIdx.x; index < TILE * TILE; index += blockDim.x) {
    const int here = swizzled(index / TILE, index % TILE);
    const int mirrored = swizzled(index % TILE, index / TILE);
    result[here] = (tiles[rank][here] + tiles[1 - rank][mirrored]) / 2;
  }
  publish();
  cluster.sync();  // Also keeps each block alive until its tile has reached the other.
  if (leader && (i != j || rank == 0)) store(result, out, top, left);
}
