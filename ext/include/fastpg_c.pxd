"""Cython declarations of fastpg.h, which documents them."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

cdef extern from "fastpg.h" nogil:
    enum:
        FASTPG_ABI_VERSION
        FASTPG_NOT_THREAD_SAFE
        FASTPG_ACTION_MASKS
        FASTPG_SAVES_STATE_WORDS
        FASTPG_OK
        FASTPG_BAD_TERMINATED
        FASTPG_BAD_TRUNCATED
        FASTPG_BAD_MASK
        FASTPG_BAD_GAMMA
        FASTPG_BAD_LAM
        FASTPG_NO_NEXT_VALUE
        FASTPG_NO_LAST_VALUE
        FASTPG_BAD_ARGUMENT
        FASTPG_BAD_POLICY
        FASTPG_NO_ACTION

    int64_t FASTPG_SCRATCH(int64_t steps, int64_t sequences)

    ctypedef struct fastpg_block:
        int64_t size
        const void *context
        void *states
        uint64_t *streams
        const void *actions
        float *observations
        uint8_t *masks
        double *rewards
        uint8_t *terminated
        uint8_t *truncated
        void *data
        int64_t data_size

    ctypedef int64_t (*fastpg_block_function)(const fastpg_block *block) noexcept nogil

    ctypedef struct fastpg_outcome:
        float *observation
        uint8_t *mask
        double reward
        int terminated
        int truncated
        double *metrics
        double *rewards
        uint8_t *leaving
        void *data
        int64_t data_size

    ctypedef struct fastpg_simulator:
        int64_t abi_version
        const char *name
        int64_t flags
        int64_t max_steps
        int64_t param_count
        int64_t observation_size
        int64_t observation_states
        int64_t action_size
        const int64_t *action_choices
        const float *action_low
        const float *action_high
        int (*create)(const double *params, void **instance) noexcept nogil
        void (*destroy)(void *instance) noexcept nogil
        int (*reset)(void *instance, uint64_t seed, fastpg_outcome *outcome) noexcept nogil
        int (*step)(void *instance, const void *action, fastpg_outcome *outcome) noexcept nogil
        const char *(*describe_error)(int code) noexcept nogil
        int64_t state_words
        fastpg_block_function reset_block
        fastpg_block_function step_block
        int64_t metric_count
        const char *const *metric_names
        int64_t agents
        int64_t saved_size
        int (*save)(void *instance, void *bytes) noexcept nogil
        int (*restore)(void *instance, const void *bytes) noexcept nogil

    ctypedef struct fastpg_series:
        int64_t steps
        int64_t sequences
        const double *rewards
        const double *values
        const double *log_ratios
        const double *q_values
        const double *next_values
        const double *last_value
        const uint8_t *terminated
        const uint8_t *truncated
        const uint8_t *mask
        double gamma
        double lam
        int64_t n
        double rho_max
        double c_max
        double pg_rho_max
        double *out
        double *advantages
        double *scratch

    ctypedef struct fastpg_series_f32:
        int64_t steps
        int64_t sequences
        const float *rewards
        const float *values
        const float *log_ratios
        const float *q_values
        const float *next_values
        const float *last_value
        const uint8_t *terminated
        const uint8_t *truncated
        const uint8_t *mask
        double gamma
        double lam
        int64_t n
        double rho_max
        double c_max
        double pg_rho_max
        float *out
        float *advantages
        double *scratch

    ctypedef struct fastpg_policy:
        const void *data
        int64_t size
        int64_t observation_size
        int64_t action_size
        int64_t mask_size
        int64_t scratch_size

    ctypedef struct fastpg_acting:
        const void *data
        int64_t count
        const float *observations
        const uint8_t *masks
        uint64_t *stream
        float *actions
        float *raw_actions
        float *log_probs
        float *scratch

    ctypedef struct fastpg_api:
        int64_t abi_version
        int64_t (*discounted_returns)(const fastpg_series *) noexcept nogil
        int64_t (*n_step_returns)(const fastpg_series *) noexcept nogil
        int64_t (*td_advantages)(const fastpg_series *) noexcept nogil
        int64_t (*gae)(const fastpg_series *) noexcept nogil
        int64_t (*lambda_returns)(const fastpg_series *) noexcept nogil
        int64_t (*vtrace)(const fastpg_series *) noexcept nogil
        int64_t (*retrace)(const fastpg_series *) noexcept nogil
        int64_t (*trajectory_log_weights)(const fastpg_series *) noexcept nogil
        int64_t (*cumulative_log_weights)(const fastpg_series *) noexcept nogil
        int64_t (*open_policy)(fastpg_policy *) noexcept nogil
        int64_t (*act)(const fastpg_acting *) noexcept nogil
        int64_t (*discounted_returns_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*discounted_returns_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*n_step_returns_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*n_step_returns_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*td_advantages_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*td_advantages_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*gae_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*gae_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*lambda_returns_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*lambda_returns_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*vtrace_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*vtrace_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*retrace_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*retrace_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*trajectory_log_weights_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*trajectory_log_weights_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil
        int64_t (*cumulative_log_weights_f64)(const fastpg_series *, int64_t axis) noexcept nogil
        int64_t (*cumulative_log_weights_f32)(const fastpg_series_f32 *, int64_t axis) noexcept nogil

cdef extern from "fastpg.h":
    const fastpg_api *fastpg_import() except NULL
