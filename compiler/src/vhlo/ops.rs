//! The versions of VHLO's ops, with their attributes.

/// Ops, the minor version of StableHLO 1 that brought them, and their attributes in the order in which they
/// are stored. An op that is not here has no attributes in its first version. Any other version may mean
/// something else, and is refused.
#[rustfmt::skip]
const VERSIONS: &[(&str, u32, &str)] = &[
    ("all_gather_v1", 0, "all_gather_dim channel_id replica_groups use_global_device_ids"),
    ("all_gather_v2", 5, "all_gather_dim channel_id replica_groups use_global_device_ids"),
    ("all_reduce_v1", 0, "channel_id replica_groups use_global_device_ids"),
    ("all_reduce_v2", 5, "channel_id replica_groups use_global_device_ids"),
    ("all_to_all_v1", 0, "channel_id concat_dimension replica_groups split_count split_dimension"),
    ("all_to_all_v2", 5, "channel_id concat_dimension replica_groups split_count split_dimension"),
    ("broadcast_in_dim_v1", 0, "broadcast_dimensions"),
    ("call_v1", 0, "callee"),
    ("cholesky_v1", 0, "lower"),
    ("collective_permute_v1", 0, "channel_id source_target_pairs"),
    ("compare_v1", 0, "compare_type comparison_direction"),
    ("composite_v1", 0, "composite_attributes decomposition name version"),
    ("composite_v2", 14, "composite_attributes decomposition name version"),
    ("concatenate_v1 get_dimension_size_v1", 0, "dimension"),
    ("constant_v1", 0, "value"),
    ("convolution_v1 dynamic_conv_v1", 0,
     "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
      input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
      kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
      output_spatial_dimensions padding precision_config rhs_dilation window_reversal window_strides"),
    ("dynamic_conv_v2", 0,
     "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
      input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
      kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
      output_spatial_dimensions precision_config rhs_dilation window_reversal window_strides"),
    ("custom_call_v1", 0,
     "api_version backend_config call_target_name called_computations has_side_effect operand_layouts \
      output_operand_aliases result_layouts"),
    ("custom_call_v2", 18,
     "api_version backend_config call_target_name called_computations has_side_effect operand_layouts \
      output_operand_aliases result_layouts result_tilings"),
    ("dot_general_v1", 0,
     "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
      rhs_contracting_dimensions"),
    ("dot_general_v2", 6,
     "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
      lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config \
      rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions rhs_precision_type"),
    ("dynamic_broadcast_in_dim_v1", 0,
     "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions"),
    ("dynamic_gather_v1", 0, "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"),
    ("dynamic_gather_v2", 1,
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims \
      start_index_map start_indices_batching_dims"),
    ("dynamic_iota_v1 iota_v1", 0, "iota_dimension"),
    ("dynamic_slice_v1", 0, "slice_sizes"),
    ("fft_v1", 0, "fft_length fft_type"),
    ("func_v1", 0, "arg_attrs function_type res_attrs sym_name sym_visibility"),
    ("gather_v1", 0, "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map"),
    ("gather_v2", 1,
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims slice_sizes \
      start_index_map start_indices_batching_dims"),
    ("pad_v1", 0, "edge_padding_high edge_padding_low interior_padding"),
    ("reduce_v1 reverse_v1", 0, "dimensions"),
    ("reduce_precision_v1", 0, "exponent_bits mantissa_bits"),
    ("reduce_scatter_v1", 0, "channel_id replica_groups scatter_dimension use_global_device_ids"),
    ("reduce_window_v1", 0, "base_dilations padding window_dilations window_dimensions window_strides"),
    ("rng_bit_generator_v1", 0, "rng_algorithm"),
    ("scatter_v1", 0,
     "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices \
      update_window_dims"),
    ("scatter_v2", 1,
     "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
      scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices update_window_dims"),
    ("select_and_scatter_v1", 0, "padding window_dimensions window_strides"),
    ("slice_v1", 0, "limit_indices start_indices strides"),
    ("sort_v1", 0, "dimension is_stable"),
    ("transpose_v1", 0, "permutation"),
    ("triangular_solve_v1", 0, "left_side lower transpose_a unit_diagonal"),
    // These add only a wish for accuracy, which the CPU does not heed.
    ("exponential_v2", 9, "result_accuracy"),
    ("cbrt_v2 cosine_v2 exponential_minus_one_v2 log_v2 log_plus_one_v2 logistic_v2 rsqrt_v2 sine_v2 sqrt_v2 \
      tan_v2 tanh_v2", 10, "result_accuracy"),
];

fn versions() -> impl DoubleEndedIterator<Item = (&'static str, u32, &'static str)> {
    VERSIONS.iter().flat_map(|&(ops, since, names)| ops.split(' ').map(move |op| (op, since, names)))
}

/// The attributes of an op such as `gather_v2`, if it is listed.
pub fn attributes(versioned: &str) -> Option<&'static str> {
    versions().find(|(op, ..)| *op == versioned).map(|(.., names)| names)
}

/// What an op such as `gather` is called in this minor version, and its attributes.
pub fn as_of(name: &str, minor: u32) -> (String, &'static str) {
    let is_own = |op: &str| op.rsplit_once("_v").is_some_and(|(plain, _)| plain == name);
    let newest = versions().rfind(|&(op, since, _)| is_own(op) && since <= minor);
    newest.map_or_else(|| (format!("{name}_v1"), ""), |(op, _, names)| (op.to_owned(), names))
}
