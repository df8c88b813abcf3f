// Sets up patch_block.cuh's Problem on the host, and launches it.
#pragma once

#include <numeric>

#include "cuda/patch_block.cuh"

namespace {

inline int weight_stages_beside(const Problem &p, int consumers, int patch_ring_bytes) {
    const int room = p.tables_offset - p.output_bytes - consumers * patch_ring_bytes;
    return FG_MIN(room / (p.call.packed.columns.width * column_bytes), max_weight_stages);
}

// Weights get the shared memory that the fewest patches leave. Of what they do not need, patches get more.
// Returns the number of consumers.
inline int divide_shared_memory(Problem &p, bool always_streams) {
    const fg_columns &columns = p.call.packed.columns;
    const int room = p.tables_offset - p.output_bytes;
    const size_t all_weights = columns.plane_size * 2 * (p.call.in.format == FG_SCHEME_HALF ? 1 : 2);
    // A tile's only patch is replaced during its epilogue.
    const int fewest = FG_MIN(p.tile_patches, min_patch_stages);
    const bool streams =
        always_streams || all_weights + fewest * consumers_for(columns.width, false) * p.patch_slot_bytes >
                              static_cast<size_t>(room);
    const int consumers = consumers_for(columns.width, streams), patch_bytes = consumers * p.patch_slot_bytes;
    const int weight_bytes = streams ? min_streamed_bytes : static_cast<int>(all_weights);
    p.patch_stages = FG_MAX(FG_MIN((room - weight_bytes) / patch_bytes, max_patch_stages),
                            streams ? min_patch_stages : fewest);
    p.patch_ring_bytes = p.patch_stages * p.patch_slot_bytes;
    p.weight_stages = streams ? weight_stages_beside(p, consumers, p.patch_ring_bytes) : 0;
    return consumers;
}

// The rows up to the last that the epilogue reads, for each image of a tile if they differ.
inline void place_tables(Problem &p, fg_epilogue_kind kind) {
    const fg_epilogue_call &own = p.call.epilogue;
    const int width = p.call.packed.columns.width;
    const int last_row = own.rgb                                   ? FG_ROW_COUNT - 1
                         : own.fused_out.data                      ? FG_ROW_FUSED_ADD
                         : !own.out_is_scaled_first || own.moments ? FG_ROW_OUT
                         : own.residual.data                       ? FG_ROW_RESIDUAL
                                                                   : FG_ROW_ADD;
    p.table_rows = kind == FG_EPILOGUE_GENERAL ? 0 : last_row + 1;
    p.table_images = own.table.stride ? p.tiling.images : 1;
    p.table_bytes = p.table_images * p.table_rows * width * sizeof(float);
    p.tables_offset = barriers_offset - consumers_for(width, false) * p.table_bytes;
}

inline cudaError_t map_table(Problem &p) {
    const fg_epilogue_call &own = p.call.epilogue;
    const size_t pitch = fg_pitch(own.shape.channels);
    return encode_map(p.table, const_cast<float *>(own.table.data), sizeof(float),
                      {{static_cast<int>(pitch), 1, p.call.packed.columns.width},
                       {FG_ROW_COUNT, pitch, p.table_rows},
                       {own.table.stride ? p.count : 1, FG_ROW_COUNT * pitch, p.table_images},
                       {},
                       {}});
}

// In slots.
inline int lead_of(const Problem &p, int consumers) {
    if (p.tiling.in_strips)
        return 1;
    if (p.weight_stages > 0)
        return FG_MAX((p.weight_stages - weights_in_flight) / (consumers - 1), 1);
    // Narrow products do not fill the tensor cores, and those of a 1x1 convolution wait for memory.
    return consumers > 2 || p.call.packed.columns.taps_x == 1 ? 1 : INT32_MAX;
}

// A map whose boxes have a patch's order of pixels.
inline cudaError_t encode_as_patches(const Problem &p, CUtensorMap &map, void *data, Dimension channels,
                                     Dimension x, Dimension y, Dimension images, Dimension last) {
    return p.tiling.pixel_stride > 1
               ? encode_map(map, data, sizeof(uint16_t), {channels, images, x, y, last})
               : encode_map(map, data, sizeof(uint16_t), {channels, x, y, images, last});
}

inline cudaError_t map_patches(Problem &p) {
    const fg_shape in = p.call.conv.in;
    const size_t pitch = p.call.in.pitch;
    const Dimension channels = {fg_pitch(in.channels), 1, chunk_channels / p.patch_planes},
                    x = {in.width, pitch, p.tiling.patch_width},
                    y = {in.height, in.width * pitch, p.tiling.patch_height},
                    images = {p.count, fg_shape_pixels(in) * pitch, p.tiling.images},
                    planes = {2, p.call.in.plane_size};
    return encode_as_patches(p, p.in, p.call.in.data, channels, x, y, images, planes);
}

// The last coordinate is the pixel at which a phase begins.
inline cudaError_t map_staged(const Problem &p, CUtensorMap &map, const fg_map &own) {
    const fg_shape out = p.call.conv.out;
    const size_t pitch = own.pitch;
    const Dimension channels = {p.call.packed.columns.pitch, 1, staged_channels},
                    x = {out.width / p.phases_x, p.phases_x * pitch, p.tiling.width},
                    y = {out.height / p.phases_y, p.phases_y * out.width * pitch, p.tiling.height},
                    images = {p.count, fg_shape_pixels(out) * pitch, p.tiling.images},
                    phases = {(p.phases_y - 1) * out.width + p.phases_x, pitch};
    return encode_as_patches(p, map, own.data, channels, x, y, images, phases);
}

// Stages the last output if it is in `half`, and then also a residual of its shape. With few slots of
// weights, their consumers would wait for each other for longer than staging saves.
inline cudaError_t stage_tiles(Problem &p, int consumers) {
    constexpr int min_weight_stages = 5;
    const fg_epilogue_call &own = p.call.epilogue;
    const fg_map &last = own.fused_out.data ? own.fused_out : own.out;
    const fg_shape out = p.call.conv.out;
    const int patch_bytes = p.patch_slot_bytes,
              tile_bytes =
                  FG_MAX(p.call.packed.columns.width / staged_channels * staged_group_bytes, patch_bytes),
              weight_stages = weight_stages_beside(p, consumers, tile_bytes + patch_bytes);
    if (!last.data || last.format != FG_SCHEME_HALF || out.height % p.phases_y || out.width % p.phases_x ||
        weight_stages < min_weight_stages)
        return cudaSuccess;
    p.patch_stages = 2;
    p.patch_slot_bytes = tile_bytes;
    p.patch_ring_bytes = tile_bytes + patch_bytes;
    p.weight_stages = weight_stages;
    p.staging.second_offset = patch_bytes;
    p.staging.has_output = true;
    p.staging.has_residual = own.residual.data && own.residual_pixels && own.steps.residual_shift == 0;
    if (p.staging.has_residual)
        CUDA_TRY(map_staged(p, p.staging.residual, own.residual));
    return map_staged(p, p.staging.output, last);
}

// kernel_for(whether the weights stream, the epilogue's kind) gives an instance of convolve_patches.
template <typename KernelFor>
cudaError_t launch_patches(const fg_tensor_call *call, const fg_patch_tiling &tiling, fg_epilogue_kind kind,
                           fg_launch launch, KernelFor kernel_for) {
    const fg_shape in = call->conv.in;
    Problem p = {};
    p.call = *call;
    p.tiling = tiling;
    p.has_strips = fg_tiling_has_strips(&tiling);
    p.flags = launch.flags;
    p.count = launch.count;
    p.phases_y = fg_axis_y(&call->conv).phases;
    p.phases_x = fg_axis_x(&call->conv).phases;
    p.repeats_residual = p.phases_y == 1 && call->epilogue.steps.residual_shift > 0;
    p.tile_count = FG_CEIL_DIV(launch.count, tiling.images) * tiling.tiles_y * tiling.tiles_x;
    p.patch_bytes = tiling.images * tiling.patch_height * tiling.patch_width * column_bytes;
    p.patch_slot_bytes = FG_ROUND_UP(p.patch_bytes, swizzle_bytes);
    p.patch_planes = tiling.in_strips ? call->packed.winograd.planes : 1;
    p.tile_patches = (tiling.in_strips ? 1 : fg_scheme_products(call->in.format)) *
                     FG_CEIL_DIV(in.channels, chunk_channels / p.patch_planes);
    const bool makes_output_conv = kind == FG_EPILOGUE_OUTPUT_CONV;
    place_tables(p, kind);
    p.output_plane_bytes = FusedOutputConv::groups_of(*call) * FusedOutputConv::group_bytes;
    p.output_bytes =
        makes_output_conv ? FusedOutputConv::planes_of(call->epilogue) * p.output_plane_bytes : 0;
    // Wide weights seldom fit, so the rarer kernels exist only in the form that streams them.
    const int consumers =
        divide_shared_memory(p, tiling.in_strips || (makes_output_conv && call->packed.columns.width > 64));
    if (tiling.in_strips && can_stage_tiles(kind, p.patch_planes))
        CUDA_TRY(stage_tiles(p, consumers));
    p.cluster_shift = p.weight_stages > 0 && p.tile_count > consumers;
    p.item_count = FG_CEIL_DIV(p.tile_count, consumers << p.cluster_shift) * call->packed.columns.block_count;
    p.lead = lead_of(p, consumers);

    p.clusters = FG_MIN(p.item_count, launch.multiprocessors >> p.cluster_shift);
    while (std::gcd(p.clusters + p.position_step, call->packed.columns.block_count) > 1)
        p.position_step++;
    p.position_step %= p.clusters;
    p.runs_inside_y = call->conv.out.height - tiling.first_y * p.phases_y;
    p.runs_inside_x = call->conv.out.width - tiling.first_x * p.phases_x;
    p.by_blocks = Divisor::of(call->packed.columns.block_count);
    p.by_runs_x = Divisor::of(call->packed.columns.runs_x);
    p.by_runs_y = Divisor::of(call->packed.columns.runs_y);
    p.by_tiles_x = Divisor::of(tiling.tiles_x);
    p.by_tiles_y = Divisor::of(tiling.tiles_y);

    CUDA_TRY(map_patches(p));
    if (kind != FG_EPILOGUE_GENERAL)
        CUDA_TRY(map_table(p));
    auto kernel = kernel_for(p.weight_stages > 0, kind);
    // They are many and large, so only those in use are loaded.
    CUDA_TRY(prepare_kernels(shared_bytes, kernel));
    return launch_clusters(kernel, 1 << p.cluster_shift, p.clusters << p.cluster_shift,
                           (1 + consumers) * warpgroup_size, shared_bytes, launch.stream, p);
}

} // namespace
