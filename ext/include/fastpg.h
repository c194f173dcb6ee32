/* fastpg's C interface, in two halves: your simulator inside fastpg, and fastpg inside your host.
 * It is C99 and C++, for 64-bit platforms. Nothing here allocates or needs the GIL. */
#ifndef FASTPG_H
#define FASTPG_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FASTPG_ABI_VERSION 2 /* fields are only ever added, and earlier versions go on loading */

/* ---- Your simulator inside fastpg ------------------------------------------------------------ */

/* A run of simulator instances. Each array has one row per instance, and none overlaps another. */
typedef struct fastpg_block {
    int64_t size;        /* how many instances */
    const void *context; /* the parameters, as doubles */
    void *states;        /* rows of 8-byte words that fastpg may move but never reads */
    uint64_t *streams;   /* random state, seeded for each episode before reset */
    const void *actions; /* int32_t if discrete; otherwise float, clipped to the bounds */
    float *observations; /* out */
    uint8_t *masks;      /* out, with FASTPG_ACTION_MASKS: 1 where an action is valid */
    double *rewards;     /* out, from step */
    uint8_t *terminated; /* out, from step */
    uint8_t *truncated;  /* out, from step; zero beforehand, and fastpg adds its own time limit */
    void *data;          /* NativeEnv's data, which all instances and threads share */
    int64_t data_size;   /* in bytes, or 0 if it was given as a bare pointer */
} fastpg_block;

/* Resets or steps the instances in order and returns how many it completed, so a number below
 * block->size names the one that failed. Built-in simulators are functions of this type too. */
typedef int64_t (*fastpg_block_function)(const fastpg_block *block);

/* What one instance fills in. All after the mask starts as 0, and only step sets it. */
typedef struct fastpg_outcome {
    float *observation;
    uint8_t *mask;
    double reward;
    int terminated;
    int truncated;
    double *metrics;  /* one for each of metric_names */
    double *rewards;  /* with agents: each one's own, to which reward is added */
    uint8_t *leaving; /* with agents: 1 where that one alone has terminated */
    void *data;       /* in: as in fastpg_block */
    int64_t data_size;
} fastpg_outcome;

#define FASTPG_NOT_THREAD_SAFE 1 /* never run two calls at once, even on different instances */
#define FASTPG_ACTION_MASKS 2
#define FASTPG_SAVES_STATE_WORDS 4 /* they hold no pointers, so a checkpoint may keep them */

typedef struct fastpg_simulator {
    int64_t abi_version; /* FASTPG_ABI_VERSION */
    const char *name;
    int64_t flags;
    int64_t max_steps;          /* 0 for no time limit */
    int64_t param_count;        /* how many doubles it expects as parameters */
    int64_t observation_size;
    int64_t observation_states; /* if not 0, the one observation is a whole number below this */
    int64_t action_size;
    const int64_t *action_choices; /* for discrete actions, how many for each; otherwise NULL */
    const float *action_low;       /* for continuous actions; NULL for no bound */
    const float *action_high;

    /* Either one opaque object per instance. These return 0, or an error code of yours.
     * C++ exceptions must not escape them. */
    int (*create)(const double *params, void **instance);
    void (*destroy)(void *instance);
    int (*reset)(void *instance, uint64_t seed, fastpg_outcome *outcome);
    int (*step)(void *instance, const void *action, fastpg_outcome *outcome);
    const char *(*describe_error)(int code); /* optional */

    /* Or plain state that is stepped a block at a time, which a compiler can vectorise. */
    int64_t state_words;
    fastpg_block_function reset_block;
    fastpg_block_function step_block;

    /* With state_words, the metrics are the first words of the state, as doubles. */
    int64_t metric_count;
    const char *const *metric_names;

    /* If not 0, so many agents share an instance and the policy. Its observation, action and mask
     * are then theirs end to end, as are its rewards and terminated in a block. */
    int64_t agents;

    /* Optional, so that an object's episode resumes exactly. Include its random state. */
    int64_t saved_size; /* in bytes */
    int (*save)(void *instance, void *bytes);
    int (*restore)(void *instance, const void *bytes);
} fastpg_simulator;

/* A shared library exports this. A capsule named "fastpg_simulator" holds the pointer itself. */
const fastpg_simulator *fastpg_get_simulator(void);

/* ---- fastpg inside your host ----------------------------------------------------------------- */

/* Functions return FASTPG_OK or the sum of the faults that they found. */
#define FASTPG_OK 0
#define FASTPG_BAD_TERMINATED 1 /* a flag or mask is neither 0 nor 1 */
#define FASTPG_BAD_TRUNCATED 2
#define FASTPG_BAD_MASK 4
#define FASTPG_BAD_GAMMA 8 /* outside [0, 1] */
#define FASTPG_BAD_LAM 16
#define FASTPG_NO_NEXT_VALUE 32 /* a truncated step needs next_values */
#define FASTPG_NO_LAST_VALUE 64 /* an unfinished last step needs last_value or next_values */
#define FASTPG_BAD_ARGUMENT 128 /* missing or overlapping arrays, both kinds of value, a bad size or limit */
#define FASTPG_BAD_POLICY 256   /* the data are damaged, or from another version */
#define FASTPG_NO_ACTION 512    /* a bad observation, or a mask that allows nothing */

/* The arguments of the Python functions of the same names. Arrays are [steps][sequences], or with
 * axis 1, [sequences][steps]. An output may overlap no other array. Leave as NULL whatever you do
 * not pass. */
#define FASTPG_SERIES_FIELDS(real)                                                      \
    int64_t steps;                                                                      \
    int64_t sequences;                                                                  \
    const real *rewards;                                                                \
    const real *values;                                                                 \
    const real *log_ratios;                                                             \
    const real *q_values;                                                               \
    const real *next_values;                                                            \
    const real *last_value; /* [sequences] */                                           \
    const uint8_t *terminated;                                                          \
    const uint8_t *truncated;                                                           \
    const uint8_t *mask;                                                                \
    double gamma;                                                                       \
    double lam;                                                                         \
    int64_t n;                                                                          \
    double rho_max; /* V-trace reads all three: 0 or more, and by default 1 in Python */ \
    double c_max;                                                                       \
    double pg_rho_max;                                                                  \
    real *out;        /* V-trace's targets; [sequences] for trajectory weights */       \
    real *advantages; /* V-trace's second output */                                     \
    double *scratch;  /* n-step functions need FASTPG_SCRATCH(steps, sequences) doubles */

typedef struct fastpg_series { FASTPG_SERIES_FIELDS(double) } fastpg_series;
typedef struct fastpg_series_f32 { FASTPG_SERIES_FIELDS(float) } fastpg_series_f32;

#define FASTPG_SCRATCH(steps, sequences) ((2 * (steps) + 1) * (sequences) + 1)

/* A policy from Python's policy.export(). Set the first two fields, aligned to 8 bytes, and call
 * fastpg_open_policy, which checks the data and fills in the rest. */
typedef struct fastpg_policy {
    const void *data;
    int64_t size; /* in bytes */
    int64_t observation_size;
    int64_t action_size;
    int64_t mask_size;
    int64_t scratch_size; /* floats of working memory for each call that runs at once */
} fastpg_policy;

/* Arrays have one row per observation. Discrete actions come as whole numbers. */
typedef struct fastpg_acting {
    const void *data; /* of a policy that opened */
    int64_t count;
    const float *observations;
    const uint8_t *masks; /* optional */
    uint64_t *stream;     /* one word of random state, which is advanced; NULL to act greedily */
    float *actions;       /* out: clipped, as from policy.act */
    float *raw_actions;   /* optional out: unclipped, as from policy.sample */
    float *log_probs;     /* optional out */
    float *scratch;
} fastpg_acting;

#define FASTPG_ESTIMATORS(X)  \
    X(discounted_returns)     \
    X(n_step_returns)         \
    X(td_advantages)          \
    X(gae)                    \
    X(lambda_returns)         \
    X(vtrace)                 \
    X(retrace)                \
    X(trajectory_log_weights) \
    X(cumulative_log_weights)

/* Without Python: link the library that `fastpg export-c` writes, and call fastpg_gae(&series). */
#define FASTPG_DECLARE(name)                                                 \
    int64_t fastpg_##name(const fastpg_series *series); /* time is axis 0 */ \
    int64_t fastpg_##name##_f64(const fastpg_series *series, int64_t axis);  \
    int64_t fastpg_##name##_f32(const fastpg_series_f32 *series, int64_t axis);
FASTPG_ESTIMATORS(FASTPG_DECLARE)
int64_t fastpg_open_policy(fastpg_policy *policy);
int64_t fastpg_act(const fastpg_acting *acting);

/* With Python in the process: call fastpg_import() once, and then api->gae(&series). */
#define FASTPG_MEMBER(name) int64_t (*name)(const fastpg_series *series);
#define FASTPG_VARIANTS(name)                                         \
    int64_t (*name##_f64)(const fastpg_series *series, int64_t axis); \
    int64_t (*name##_f32)(const fastpg_series_f32 *series, int64_t axis);
typedef struct fastpg_api {
    int64_t abi_version;
    FASTPG_ESTIMATORS(FASTPG_MEMBER)
    int64_t (*open_policy)(fastpg_policy *policy);
    int64_t (*act)(const fastpg_acting *acting);
    FASTPG_ESTIMATORS(FASTPG_VARIANTS)
} fastpg_api;

#ifdef Py_PYTHON_H
/* Needs the GIL. Returns NULL with an exception set if it fails. */
static inline const fastpg_api *fastpg_import(void) {
    PyObject *module = PyImport_ImportModule("fastpg.c_api");
    PyObject *capsule = module ? PyObject_CallMethod(module, "capsule", "i", FASTPG_ABI_VERSION) : NULL;
    const fastpg_api *api = capsule ? (fastpg_api *)PyCapsule_GetPointer(capsule, "fastpg_api") : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(module);
    return api;
}
#endif

#ifdef __cplusplus
}
#endif

#endif
