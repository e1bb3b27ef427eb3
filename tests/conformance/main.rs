//! One suite for every backend. Each test runs as `cpu::…`, and on both CUDA backends with `--ignored`.
//! With the feature `wgpu-30` it runs on wgpu too, which needs an adapter: one in software will do.

mod cache;
mod colour;
mod compressed;
mod cones;
mod decoding;
mod embedding;
mod environment;
mod filters;
mod gpu;
mod hints;
mod host;
mod reference;
mod requests;
mod residency;
mod rig;
mod sampling;
mod sets;
#[cfg(feature = "wgpu-30")]
mod shaders;
mod sharing;

macro_rules! suite {
    ($($module:ident: [$($test:ident),* $(,)?]),* $(,)?) => {
        mod cpu {
            $($(#[test] fn $test() { crate::$module::$test::<miptail::Cpu>() })*)*
        }
        mod sparse {
            $($(#[test] #[ignore = "needs a GPU"] fn $test() { crate::$module::$test::<crate::rig::Sparse>() })*)*
        }
        mod atlas {
            $($(#[test] #[ignore = "needs a GPU"] fn $test() { crate::$module::$test::<crate::rig::Atlas>() })*)*
        }
        #[cfg(feature = "wgpu-30")]
        mod wgpu {
            $($(#[test] fn $test() { crate::$module::$test::<miptail::Wgpu>() })*)*
        }
    };
}

suite! {
    sampling: [
        every_edge_corner_mode_and_level_equals_a_dense_texture,
        every_format_equals_a_dense_texture,
        odd_sizes_are_right_on_every_level,
        layers_and_volumes_equal_a_dense_texture,
        a_volume_past_the_limits_of_sparse_arrays_streams_elsewhere,
        gradients_beside_missing_tiles_leave_no_crack,
        wild_coordinates_get_a_colour_and_request_little,
        an_origin_and_an_offset_name_the_same_place_as_coordinates,
        the_far_corner_of_the_largest_textures_is_smooth_and_cheap,
        formats_share_one_budget_and_each_others_pages,
        a_miss_shows_the_finest_resident_level,
        a_new_sampler_shows_in_the_next_frame_and_keeps_the_tiles,
    ],
    filters: [
        bicubic_filters_equal_the_textbook,
        derivatives_equal_the_slope_of_the_textbooks_filter,
        derivatives_at_an_origin_are_for_a_texel,
        the_mean_of_stochastic_samples_is_the_filter,
        a_stochastic_sample_asks_only_for_the_tile_of_its_texel,
        every_filter_falls_back_on_a_coarser_level_and_survives_wild_lookups,
        v_runs_either_way_alike_in_a_texture_and_a_set,
    ],
    environment: [
        a_direction_finds_its_own_texels_and_a_cone_its_level,
        noise_has_no_seam_at_any_edge_corner_or_pole,
    ],
    sharing: [
        a_mask_of_five_times_the_budget_is_exact_at_once_and_can_be_painted_on,
        blank_tiles_of_a_file_share_a_page_wherever_they_are_decoded,
        tiny_textures_take_little_memory_and_never_see_each_other,
    ],
    residency: [
        a_removed_or_replaced_texture_shows_no_stale_texel,
        invalidation_reloads_only_what_it_reaches,
        streamers_can_be_dropped_while_loading,
        four_times_the_budget_blurs_steadily_and_recovers,
        a_camera_jump_drops_the_old_requests,
        a_huge_untiled_picture_is_decoded_once,
        untiled_pictures_that_crowd_the_cache_are_decoded_at_most_twice,
        a_damaged_untiled_picture_is_tried_three_times_until_invalidated,
        a_stored_tile_is_decoded_once_however_many_ask,
        fine_tiles_do_not_wait_for_a_pass_over_the_source,
        ten_thousand_files_stay_within_every_budget,
        a_missing_file_gives_one_error_and_the_fallback_colour,
        a_read_that_fails_once_still_arrives,
        a_bad_tile_costs_only_itself,
        a_stand_in_is_made_around_a_damaged_tile_and_is_never_exact,
        bad_arguments_are_errors_that_change_nothing,
    ],
    requests: [
        pins_stay_and_are_refused_past_the_budget,
        shrinking_the_budget_gives_memory_back_and_keeps_tails_and_pins,
        waiting_has_a_time_limit,
        a_dropped_pin_withdraws_its_loads,
        a_request_outlasts_a_pin_of_the_same_region,
        waiting_takes_up_what_found_no_room_once_there_is_some,
        a_pin_is_refused_if_tails_in_use_leave_it_no_room,
        moved_pins_take_the_pages_of_requested_tiles,
    ],
    hints: [
        contradictory_and_misplaced_hints_are_refused_by_name,
        sequential_reads_ahead_of_travel_and_nowhere_else,
        reading_ahead_takes_no_page_that_is_in_use,
        random_and_host_only_load_no_ancestors_for_a_lasting_miss,
        single_use_goes_first_reusable_last_and_large_only_for_its_own_kind,
        eviction_hints_hold_for_a_viewer_that_never_waits,
        hints_decide_what_the_host_cache_keeps,
        large_does_not_flush_the_host_cache,
        write_heavy_reloads_without_a_frame_that_misses,
        small_is_loaded_whole_and_stays_or_is_refused,
        low_latency_jumps_the_queue_and_high_bandwidth_fills_its_batches,
        single_threaded_reads_one_at_a_time_and_holds_up_no_other_source,
        pooled_allocation_takes_all_at_once_and_direct_gives_it_back,
        low_memory_lets_go_of_idle_tiles_and_keeps_a_small_cache,
        uncached_reads_pass_the_systems_cache,
        each_kind_of_staging_gives_the_same_texels_or_is_refused_by_name,
    ],
    compressed: [
        every_kind_of_block_equals_a_dense_texture_and_another_decoder,
        blocks_at_odd_sizes_and_in_layers_are_right_on_every_level,
        blocks_stay_compressed_on_a_gpu_unless_levels_that_matter_are_missing,
    ],
    decoding: [
        baked_files_are_decoded_on_a_gpu_to_the_hosts_texels,
        layers_and_associated_alpha_are_decoded_on_a_gpu_to_the_hosts_texels,
        settings_that_keep_decoding_on_the_host_change_no_texel,
        a_damaged_tile_has_the_hosts_error_and_harms_no_neighbour,
        the_decoders_follow_the_budget_and_give_their_memory_up_to_a_pin,
    ],
    embedding: [
        a_drawing_equals_its_samples_at_any_zoom_filter_and_address_mode,
        a_range_is_spread_evenly_over_the_displays_codes,
        an_infinite_texel_is_drawn_white,
        a_drawing_has_the_texels_of_its_view_and_a_sleeper_is_woken_for_it,
        a_sleeper_is_woken_to_make_room_and_then_left_alone,
        a_sleeper_is_woken_for_what_it_came_too_late_for_and_for_each_change,
        each_new_waker_hears_of_what_no_frame_has_shown,
        a_view_over_the_budget_blurs_evenly_whatever_came_before,
        a_set_is_drawn_with_its_members_alpha_in_any_order_or_refused,
        dropped_misses_are_not_loaded,
        offline_results_are_the_same_in_any_budget_or_say_why_there_are_none,
        the_summary_names_what_fails_and_what_thrashes,
        streamers_share_a_source_that_is_in_memory,
    ],
    sets: [a_set_without_1001_with_holes_and_mixed_sizes_samples_as_one_texture],
    colour: [
        checkerboard_mips_are_188_in_srgb_and_128_in_data,
        mips_beside_transparent_texels_have_no_fringe,
        the_callers_colour_space_wins,
        odd_sizes_shift_nothing_in_made_levels,
    ],
}
