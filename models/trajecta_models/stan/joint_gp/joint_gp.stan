// FEV1 and exacerbations. The patients' states are integrated out, so only population parameters remain.
functions {
  #include filter.stanfunctions
}
data {
  int patient_count, visit_count, column_count, curve_count, risk_count, parameter_count, free_count, offset_count;
  array[patient_count + 1] int starts;  // each patient's first row
  matrix[column_count, visit_count] design_by_column;
  // For the level and for the log rate of episodes: the columns of the design matrix, and each one's parameter.
  array[curve_count] int curve_columns, curve_indices;
  array[risk_count] int risk_columns, risk_indices;
  array[11] vector[visit_count] visit_inputs;  // the leading columns of `visits`
  real slope_memory, rough_memory, noise_memory;  // in years
  real outlier_squared_residual, min_noise_variance;

  vector[parameter_count] prior_mean, prior_sd;
  array[parameter_count] int is_positive;  // 1 for a log-normal prior
  array[free_count] int free_indices;  // of the parameters on which the likelihood depends

  // The current approximation of the posterior, which whitens it for the optimizer and the sampler.
  vector[free_count] centre;
  matrix[free_count, free_count] scale_matrix;

  // 1 makes the result `centre`, without the gradients of the likelihood, each of which costs about 30 densities.
  int<lower=0, upper=1> is_point_fixed;

  // Offsets from the result at which to evaluate the density, for curvature and for importance weights.
  array[offset_count] vector[free_count] offsets;
}
transformed data {
  // The patients in one parallel task. A gradient's autodiff stack takes about 0.5 MB for each.
  int GRADIENT_GRAIN_SIZE = 4, DENSITY_GRAIN_SIZE = 16;
  matrix[visit_count, curve_count] curve_design = design_by_column[curve_columns]';
  matrix[visit_count, risk_count] risk_design = design_by_column[risk_columns]';
  array[17] vector[visit_count] visits = append_array(visit_inputs, compute_transitions(visit_inputs[1], slope_memory,
                                                                                        rough_memory, noise_memory));
  array[patient_count] int patients = linspaced_int_array(patient_count, 1, patient_count);
}
parameters {
  vector[free_count] whitened;
}
model {
  if (is_point_fixed) {
    whitened ~ normal(1, 1);
  } else {
    target += compute_log_posterior(centre + scale_matrix * whitened, free_indices, prior_mean, prior_sd, is_positive,
                                    patients, starts, curve_design, risk_design, curve_indices, risk_indices, visits,
                                    outlier_squared_residual, min_noise_variance, GRADIENT_GRAIN_SIZE);
  }
}
generated quantities {
  vector[free_count] point = is_point_fixed ? centre : centre + scale_matrix * whitened;
  vector[offset_count] log_densities;
  for (i in 1 : offset_count) {
    log_densities[i] = compute_log_posterior(point + offsets[i], free_indices, prior_mean, prior_sd, is_positive,
                                             patients, starts, curve_design, risk_design, curve_indices, risk_indices,
                                             visits, outlier_squared_residual, min_noise_variance, DENSITY_GRAIN_SIZE);
  }
}
