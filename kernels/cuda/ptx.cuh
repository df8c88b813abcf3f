// Every line of inline PTX. Shared memory is addressed by its 32-bit offset throughout.
#pragma once

#include <cstdint>
#include <cuda.h>

namespace ptx {

__device__ inline uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline float exp2_quick(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// 1 / (2^x + 1) on the special-function unit, within 2e-7.
__device__ inline float logistic_quick(float x) {
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(exp2_quick(x) + 1));
    return reciprocal;
}

// Within 2^-11 of its value, which suffices for results that are rounded to float16. From sm_75 on.
__device__ inline float tanh_quick(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

// Stores without a branch, which keeps the compiler from moving the values' arithmetic into one.
__device__ inline void store_if(bool wanted, float2 *to, float2 pair) {
    asm volatile(
        "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n@wanted st.global.v2.f32 [%1], {%2, %3};\n}" ::
            "r"(+wanted),
        "l"(to), "f"(pair.x), "f"(pair.y));
}

__device__ inline void store_if(bool wanted, uchar2 *to, uchar2 pair) {
    asm volatile(
        "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n@wanted st.global.u16 [%1], %2;\n}" ::"r"(
            +wanted),
        "l"(to), "r"(__byte_perm(pair.x, pair.y, 0x40)));
}

__device__ inline void store_if(bool wanted, void *to, uint32_t word) {
    asm volatile(
        "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n@wanted st.global.b32 [%1], %2;\n}" ::"r"(
            +wanted),
        "l"(to), "r"(word));
}

__device__ inline void store_if(bool wanted, void *to, const uint32_t (&words)[2]) {
    asm volatile(
        "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n@wanted st.global.v2.b32 [%1], {%2, %3};\n}" ::
            "r"(+wanted),
        "l"(to), "r"(words[0]), "r"(words[1]));
}

__device__ inline void store_if(bool wanted, void *to, const uint32_t (&words)[4]) {
    asm volatile("{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n"
                 "@wanted st.global.v4.b32 [%1], {%2, %3, %4, %5};\n}" ::"r"(+wanted),
                 "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

// Brings a line into the L2 cache.
__device__ inline void prefetch(const void *from) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

// An fma that the compiler leaves in its branch.
__device__ inline float fma_in_place(float x, float factor, float term) {
    asm volatile("fma.rn.f32 %0, %1, %2, %0;" : "+f"(term) : "f"(x), "f"(factor));
    return term;
}

// ---- sm_80: asynchronous copies and warp-wide products ----

// Reads 16 bytes, or gives zeros without a branch. The L2 cache fetches their whole line.
__device__ inline uint4 load_if(const void *from, bool real) {
    uint4 bits = {};
    asm volatile("{\n.reg .pred real;\nsetp.ne.b32 real, %5, 0;\n"
                 "@real ld.global.nc.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];\n}"
                 : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
                 : "l"(from), "r"(+real));
    return bits;
}

// Copies 16 bytes, or writes 16 zeros without reading.
__device__ inline void copy_16(uint32_t to, const void *from, bool real) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(real ? 16 : 0)
                 : "memory");
}

__device__ inline void copy_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending>
__device__ inline void copy_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Four 8x8 matrices; lane l gives the address of row l % 8 of matrix l / 8.
__device__ inline void load_matrices(uint32_t (&to)[4], uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

// sum[16x8] += a[16x16] * b[16x8]
__device__ inline void mma(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Two values as float16, the first in the low half; negative ones become zero.
__device__ inline uint32_t round_positive(float first, float second) {
    uint32_t pair;
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// ---- sm_90: barriers ----

__device__ inline void barrier_init(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void barrier_arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void barrier_arrive_expecting(uint32_t barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Returns once the barrier has left the phase of this parity.
__device__ inline void barrier_wait(uint32_t barrier, uint32_t parity) {
    asm volatile("{\n"
                 ".reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n"
                 "}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

__device__ inline void warpgroup_sync(int name) {
    asm volatile("bar.sync %0, 128;" ::"r"(name) : "memory");
}

// One warpgroup lets another go on. It must not signal again before that one has.
__device__ inline void signal_warpgroup(int name) {
    asm volatile("bar.arrive %0, 256;" ::"r"(name) : "memory");
}

__device__ inline void await_warpgroup(int name) {
    asm volatile("bar.sync %0, 256;" ::"r"(name) : "memory");
}

// Orders this thread's ordinary reads and writes of shared memory with those of TMA and wgmma, which belong
// to another proxy. A barrier alone does not.
__device__ inline void fence_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <int Registers>
__device__ inline void registers_lower() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ inline void registers_raise() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Of each of two pairs of float16 values. Both results are negative where the signs differ.
__device__ inline uint32_t larger_magnitude(uint32_t first, uint32_t second) {
    asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(first) : "r"(second));
    return first;
}

__device__ inline uint32_t smaller_magnitude(uint32_t first, uint32_t second) {
    asm("min.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(first) : "r"(second));
    return first;
}

// ---- sm_90: clusters of blocks ----

// Waits for every thread of the cluster, whose barriers can then be used.
__device__ inline void cluster_sync() {
    asm volatile("fence.mbarrier_init.release.cluster;\n"
                 "barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::
                     : "memory");
}

// The same position in the cluster's block number `rank`.
__device__ inline uint32_t address_in_block(uint32_t rank, uint32_t address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

__device__ inline void barrier_arrive_in_cluster(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// A bulk_load to the same position, and the same barrier, of each block whose bit is set.
__device__ inline void bulk_multicast(uint32_t to, const void *from, int bytes, uint32_t barrier,
                                      uint16_t ranks) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "h"(ranks)
                 : "memory");
}

// ---- sm_90: kernels that start before the one ahead of them has ended ----

__device__ inline void let_next_kernel_start() {
    asm volatile("griddepcontrol.launch_dependents;");
}

// Returns once the kernel ahead has ended, and its writes are visible.
__device__ inline void wait_for_earlier_kernel() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
}

// ---- sm_90: TMA ----

__device__ inline void tma_load(uint32_t to, const CUtensorMap &map, uint32_t barrier, int c0, int c1, int c2,
                                int c3, int c4) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4)
                 : "memory");
}

// Some channels of a run of pixels from (x, y) of an image on, each moved by a tap's offsets.
__device__ inline void tma_load_im2col(uint32_t to, const CUtensorMap &map, uint32_t barrier, int channel,
                                       int x, int y, int image, uint16_t right, uint16_t down) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(right), "h"(down)
                 : "memory");
}

// Contiguous bytes, a multiple of 16.
__device__ inline void bulk_load(uint32_t to, const void *from, int bytes, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

// Each store is a group of its own for the two waits below.
__device__ inline void tma_store(uint32_t from, const CUtensorMap &map, int c0, int c1, int c2, int c3,
                                 int c4) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];\n"
                 "cp.async.bulk.commit_group;" ::"r"(from),
                 "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4)
                 : "memory");
}

template <int Pending>
__device__ inline void tma_wait_read() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

__device__ inline void tma_wait_written() {
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// Four 8x8 matrices, each transposed; lane l gives the address of stored row l % 8 of matrix l / 8.
__device__ inline void store_transposed(uint32_t row, uint32_t m0, uint32_t m1, uint32_t m2, uint32_t m3) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(m0),
                 "r"(m1), "r"(m2), "r"(m3)
                 : "memory");
}

// ---- sm_90a: warpgroup-wide products ----

// An operand whose rows are 128 bytes of the summed dimension, swizzled as TMA writes them. Each eight rows
// start `group_bytes` after the eight before.
__device__ inline uint64_t wgmma_operand(uint32_t address, uint32_t group_bytes = 1024) {
    constexpr uint64_t swizzle_128 = 1ull << 62;
    return swizzle_128 | static_cast<uint64_t>(group_bytes / 16) << 32 | address / 16;
}

// An operand in chunks of [row][32 values], swizzled as TMA writes rows of 64 bytes. `chunk_bytes` matters
// only where the rows are the summed dimension.
__device__ inline uint64_t wgmma_chunked_operand(uint32_t address, uint32_t chunk_bytes) {
    constexpr uint64_t swizzle_64 = 2ull << 62, eight_rows = 8 * 64;
    return swizzle_64 | eight_rows / 16 << 32 | chunk_bytes / 16 << 16 | address / 16;
}

// An operand that is [16 bytes of the summed dimension][row].
__device__ inline uint64_t wgmma_unswizzled_operand(uint32_t address, uint32_t rows) {
    return uint64_t{8} << 32 | rows << 16 | address / 16;
}

__device__ inline void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ inline void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

#define PTX_4(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define PTX_16(d, i) PTX_4(d, i), PTX_4(d, i + 4), PTX_4(d, i + 8), PTX_4(d, i + 12)
#define PTX_SUMS_16(d) PTX_16(d, 0)
#define PTX_SUMS_20(d) PTX_SUMS_16(d), PTX_4(d, 16)
#define PTX_SUMS_24(d) PTX_SUMS_20(d), PTX_4(d, 20)
#define PTX_SUMS_32(d) PTX_SUMS_16(d), PTX_16(d, 16)
#define PTX_SUMS_40(d) PTX_SUMS_32(d), PTX_4(d, 32), PTX_4(d, 36)
#define PTX_SUMS_48(d) PTX_SUMS_32(d), PTX_16(d, 32)
#define PTX_SUMS_64(d) PTX_SUMS_48(d), PTX_16(d, 48)
#define PTX_SUMS_80(d) PTX_SUMS_64(d), PTX_16(d, 64)
#define PTX_SUMS_96(d) PTX_SUMS_80(d), PTX_16(d, 80)
#define PTX_SUMS_112(d) PTX_SUMS_96(d), PTX_16(d, 96)
#define PTX_SUMS_128(d) PTX_SUMS_112(d), PTX_16(d, 112)
#define PTX_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define PTX_NAMES_20 PTX_NAMES_16 ", %16, %17, %18, %19"
#define PTX_NAMES_24 PTX_NAMES_20 ", %20, %21, %22, %23"
#define PTX_NAMES_32                                                                                         \
    PTX_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PTX_NAMES_40 PTX_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define PTX_NAMES_48                                                                                         \
    PTX_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define PTX_NAMES_64                                                                                         \
    PTX_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define PTX_NAMES_80                                                                                         \
    PTX_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define PTX_NAMES_96                                                                                         \
    PTX_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define PTX_NAMES_112                                                                                        \
    PTX_NAMES_96                                                                                             \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define PTX_NAMES_128                                                                                        \
    PTX_NAMES_112                                                                                            \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define PTX_WGMMA(n, count, operands, add_name, options, ...)                                                \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " add_name ", 0;\n"                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" PTX_NAMES_##count                \
                 "}, " operands ", add, " options ";\n}"                                                     \
                 : PTX_SUMS_##count(sum)                                                                     \
                 : __VA_ARGS__, "l"(b), "r"(add))

// sum[64 x N] = a[64 rows] * b[N rows] over 16 float16 values of each row, plus the old
// sum if `add`. `a` is a descriptor, or registers as mma.sync holds them. The numbers are those of the
// operands that follow the sums. In the transposed form, b's rows are the summed dimension.
#define PTX_DEFINE_WGMMA(n, count, i1, i2, i3, i4, i5)                                                       \
    __device__ inline void wgmma(float(&sum)[count], uint64_t a, uint64_t b, int add) {                      \
        PTX_WGMMA(n, count, "%" #count ", %" #i1, "%" #i2, "1, 1, 0, 0", "l"(a));                            \
    }                                                                                                        \
    __device__ inline void wgmma(float(&sum)[count], const uint32_t(&a)[4], uint64_t b, int add) {           \
        PTX_WGMMA(n, count, "{%" #count ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4, "%" #i5, "1, 1, 0",        \
                  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                               \
    }                                                                                                        \
    __device__ inline void wgmma_transposed(float(&sum)[count], const uint32_t(&a)[4], uint64_t b,           \
                                            int add) {                                                       \
        PTX_WGMMA(n, count, "{%" #count ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4, "%" #i5, "1, 1, 1",        \
                  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                               \
    }

PTX_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21)
PTX_DEFINE_WGMMA(40, 20, 21, 22, 23, 24, 25)
PTX_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29)
PTX_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37)
PTX_DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45)
PTX_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53)
PTX_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69)
PTX_DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85)
PTX_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101)
PTX_DEFINE_WGMMA(224, 112, 113, 114, 115, 116, 117)
PTX_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133)

// Keeps the compiler from moving uses of the sums across a wait or a fence.
template <int Count>
__device__ inline void wgmma_pin(float (&sum)[Count]) {
#pragma unroll
    for (float &value : sum)
        asm volatile("" : "+f"(value)::"memory");
}

} // namespace ptx
