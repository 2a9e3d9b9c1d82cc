// The paper's diffusion model, written from its equations, in the same coordinates as hivjax's model:
// partly centred random effects, soft truncation, and waits measured to the day of rebound.
// The anchors, widths and softnesses are data: either rough guesses, or what hivjax learns in warm-up.
functions {
  // Adds the density of a standard normal score truncated above at `edge`, and returns the score.
  vector truncated_lp(vector score, vector slope, vector edge) {
    vector[rows(score)] excess = log1p_exp(2 * (score - edge) ./ slope);
    vector[rows(score)] kept = score - 0.5 * excess .* slope;
    target += sum(log(slope)) - sum(excess) - 0.5 * dot_self(kept);
    return kept;
  }
  vector slope_of(real spread, vector inverse_width) {
    return inv_sqrt(1 + square(spread * inverse_width));
  }
  vector score_of(vector free, vector gap, real spread, vector inverse_width, vector slope) {
    return spread * gap .* square(inverse_width .* slope) + slope .* free;
  }
}
data {
  int people, measured, censored;
  array[measured] int measured_person;
  array[censored] int censored_person;
  vector[measured] measured_day, measured_log_load;  // relative to the limit
  vector[censored] censored_day;
  vector[people] covariate;
  real limit;
  vector[4] scale_softness;
  vector[people] capacity_anchor, growth_anchor, rate_anchor;
  vector[people] capacity_inverse_width, growth_inverse_width, rate_inverse_width;
  vector[people] wait_anchor, wait_softness, wait_share;
}
parameters {
  vector[4] scale_free;
  real log_growth, growth_effect, log_capacity, log_v0, log_rate, rate_effect;
  vector[people] capacity_free, growth_free, rate_free, delay_free, wait_free;
}
transformed parameters {
  vector[4] scale_ramp = log1p_exp(scale_free ./ scale_softness);
  real residual_sd = 0.5 * scale_softness[1] * scale_ramp[1];
  real growth_sd = scale_softness[2] * scale_ramp[2];
  real capacity_sd = 2 * log(10) * scale_softness[3] * scale_ramp[3];
  real rate_sd = scale_softness[4] * scale_ramp[4];
}
model {
  target += sum(scale_free ./ scale_softness - scale_ramp) - 0.5 * dot_self(scale_softness .* scale_ramp);
  log_capacity ~ normal(5 * log(10), 2 * log(10));
  log_v0 ~ normal(-1, 1);
  [log_growth, growth_effect, log_rate, rate_effect] ~ std_normal();

  real typical = log_capacity - log(limit);
  real edge = (typical - 1e-3) / capacity_sd;
  vector[people] slope = slope_of(capacity_sd, capacity_inverse_width);
  vector[people] score = score_of(capacity_free, capacity_anchor - typical, capacity_sd, capacity_inverse_width, slope);
  vector[people] capacity = typical - capacity_sd * truncated_lp(-score, slope, rep_vector(edge, people));
  target += -people * std_normal_lcdf(edge);

  vector[people] centre = log_growth + growth_effect * covariate;
  edge = (log(4) - log_growth) / growth_sd;
  slope = slope_of(growth_sd, growth_inverse_width);
  score = score_of(growth_free, growth_anchor - centre, growth_sd, growth_inverse_width, slope);
  vector[people] growth = exp(centre + growth_sd * truncated_lp(score, slope, rep_vector(edge, people)));
  target += -people * std_normal_lcdf(edge);

  centre = log_rate + rate_effect * covariate;
  slope = slope_of(rate_sd, rate_inverse_width);
  score = score_of(rate_free, rate_anchor - centre, rate_sd, rate_inverse_width, slope);
  vector[people] log_rates = centre + rate_sd * score;
  vector[people] rate = exp(log_rates);
  target += sum(log(slope)) - 0.5 * dot_self(score);

  vector[people] theta = rate ./ growth;
  vector[people] root_half = sqrt(theta / 2);
  vector[people] rise = theta + 1;
  vector[people] goal = theta + limit * exp(-log_v0);
  vector[people] reach = rise ./ root_half;
  vector[people] spread = root_half .* truncated_lp(delay_free, ones_vector(people), reach);
  target += -std_normal_lcdf(reach);
  vector[people] solution = (goal + sqrt(square(goal) - square(rise) + square(spread))) ./ (rise - spread);
  vector[people] delay = log(0.5 * (solution + inv(solution))) ./ growth;

  vector[people] position = (wait_anchor + wait_free - wait_share .* delay) ./ wait_softness;
  vector[people] ramp = log1p_exp(position);
  vector[people] wait = wait_softness .* ramp;
  target += sum(log_rates) - dot_product(rate, wait) + sum(position) - sum(ramp);

  vector[people] offset_at_zero = log(expm1(capacity)) + growth .* (wait + delay);
  measured_log_load ~ normal(
    capacity[measured_person] - log1p_exp(offset_at_zero[measured_person] - growth[measured_person] .* measured_day),
    residual_sd);
  target += normal_lcdf(0 |
    capacity[censored_person] - log1p_exp(offset_at_zero[censored_person] - growth[censored_person] .* censored_day),
    residual_sd);
}
