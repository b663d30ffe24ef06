// Section 3 of Duan, Wang, Clancy and Szczesniak (2018). docs/duan-model.md has a key to the symbols.
// The paper's comparators omit components, and an omitted component has no parameters.
functions {
  #include filter.stanfunctions
  #include coordinates.stanfunctions
  #include posterior.stanfunctions
}
data {
  int<lower=0, upper=1> has_fev1, has_events, has_intercept, is_ar1, is_brownian, inverse_gamma_noise;

  int<lower=1> term_count, column_count, quarter_count, design_row_count, lag_product_count;
  // Maps a kernel at each lag to the distinct entries of the weights' covariance.
  matrix[lag_product_count, quarter_count] lag_products;
  array[term_count * term_count] int<lower=1, upper=lag_product_count> lag_product_row;
  real<lower=0> jitter;
  matrix[design_row_count, column_count] design;  // the basis terms, and then the covariates
  vector<lower=0>[has_fev1 + has_events] effect_sd;

  int<lower=1> cell_count, gap_count;
  array[gap_count] int<lower=0> gap_quarters;
  array[gap_count] int<lower=0, upper=1> gap_is_first;
  array[cell_count] int<lower=1, upper=gap_count> gap;
  array[cell_count] int<lower=1, upper=design_row_count> design_row;
  array[cell_count] int<lower=0> fev1_count, yes_count, no_count;
  vector[cell_count] fev1_mean;
  real<lower=0> fev1_sum_squares;  // about the cells' means

  int<lower=1> node_count;
  vector[node_count] nodes;
  array[3] vector[node_count] moments;

  // These affect only sampling efficiency: see coordinates.stanfunctions.
  real<lower=0> overlap;
  real decay_knee, decay_compression;
  vector[(has_fev1 + has_events) * column_count] score;
  matrix[rows(score), rows(score)] information;

  // Values of `free` to evaluate, and how many leading entries of each result to output.
  int<lower=0> free_count, point_count, output_count;
  array[point_count] vector[free_count] points;
}
transformed data {
  int result_count = 7 + 2 * (has_fev1 + has_events) + rows(score);
  int repeat_count = 0;
  for (i in 1:cell_count) repeat_count += max(fev1_count[i] - 1, 0);
}
parameters {
  vector[free_count] free;
}
transformed parameters {
  vector[result_count] result
    = evaluate_posterior(free, has_fev1, has_events, has_intercept, is_ar1, is_brownian, inverse_gamma_noise,
                         term_count, lag_products, lag_product_row, jitter, design, effect_sd, gap_quarters,
                         gap_is_first, gap, design_row, fev1_count, yes_count, no_count, fev1_mean, fev1_sum_squares,
                         repeat_count, nodes, moments, overlap, decay_knee, decay_compression, score, information);
}
model {
  target += result[1];
}
generated quantities {
  array[point_count] vector[output_count] outputs;
  for (i in 1:point_count) {
    outputs[i] = evaluate_posterior(points[i], has_fev1, has_events, has_intercept, is_ar1, is_brownian,
                                    inverse_gamma_noise, term_count, lag_products, lag_product_row, jitter, design,
                                    effect_sd, gap_quarters, gap_is_first, gap, design_row, fev1_count, yes_count,
                                    no_count, fev1_mean, fev1_sum_squares, repeat_count, nodes, moments, overlap,
                                    decay_knee, decay_compression, score, information)[1:output_count];
  }
}
