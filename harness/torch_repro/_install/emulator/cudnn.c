/* cuDNN 7 to 9. It accepts every problem, and has one algorithm or engine for each. */
#include "emulator.h"

/* ---- Versions: the one that torch was compiled for, which start.py passes on. ---- */

static int version[3];

void set_cudnn_version(int major, int minor, int patch) {
    memcpy(version, (int[]){major, minor, patch}, sizeof version);
}

size_t cudnnGetVersion(void) {
    return version[0] * (version[0] < 9 ? 1000 : 10000) + version[1] * 100 + version[2];
}

int cudnnGetProperty(int part, int *value) {
    *value = version[part];
    return SUCCESS;
}

size_t cudnnGetCudartVersion(void) { return CUDA; }

/* ---- Convolutions, as cuDNN 7 chooses an algorithm for them ---- */

struct performance { /* cudnnConvolutionFwdAlgoPerf_t, and its two twins */
    int algo, status;
    float time;
    size_t memory;
    int determinism, mathType, reserved[3];
};

int one_algorithm(int *count, struct performance *results) {
    *count = 1;
    results[0] = (struct performance){.algo = 1, .time = 1, .determinism = 1};
    return SUCCESS;
}

/* ---- Graphs of operations, as cuDNN 8 and 9 choose an engine for them ---- */

enum { /* cudnnBackendAttributeName_t */
    ENGINEHEUR_RESULTS = 202,
    ENGINECFG_ENGINE = 300,
    ENGINECFG_KNOB_CHOICES = 302,
    ENGINECFG_WORKSPACE_SIZE = 303,
    EXECUTION_PLAN_WORKSPACE_SIZE = 402,
    OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 802,
    ENGINE_GLOBAL_INDEX = 1301,
    ENGINE_KNOB_INFO = 1302,
    ENGINE_NUMERICAL_NOTE = 1303,
    ENGINE_BEHAVIOR_NOTE = 1305,
};

int cudnnBackendGetAttribute(
    void *descriptor, int name, int type, int64_t room, int64_t *count, int64_t *values) {
    int64_t found = 1;
    switch (name) {
    case ENGINEHEUR_RESULTS:
    case ENGINECFG_ENGINE: /* the caller brings a descriptor, which needs no filling in */
        break;
    case ENGINECFG_KNOB_CHOICES:
    case ENGINE_KNOB_INFO:
    case ENGINE_NUMERICAL_NOTE:
    case ENGINE_BEHAVIOR_NOTE:
        found = 0;
        break;
    case ENGINECFG_WORKSPACE_SIZE:
    case EXECUTION_PLAN_WORKSPACE_SIZE:
    case ENGINE_GLOBAL_INDEX:
        if (room) values[0] = 0;
        break;
    case OPERATIONGRAPH_ENGINE_GLOBAL_COUNT:
        if (room) values[0] = 1;
        break;
    default:
        not_emulated("an attribute of a cuDNN graph");
    }
    if (count) *count = found;
    return SUCCESS;
}

/* ---- Descriptors of tensors and filters ---- */

enum { FLOAT = 0, DOUBLE = 1 }; /* cudnnDataType_t; a recurrent layer's other types take 2 bytes */
enum { MOST_DIMENSIONS = 8 };

struct tensor { int type, rank, sizes[MOST_DIMENSIONS]; };

int cudnnCreateTensorDescriptor(struct tensor **tensor) {
    *tensor = calloc(1, sizeof **tensor);
    return SUCCESS;
}

int cudnnDestroyTensorDescriptor(struct tensor *tensor) {
    free(tensor);
    return SUCCESS;
}

int cudnnSetTensorNdDescriptor(struct tensor *tensor, int type, int rank, const int *sizes) {
    if (rank > MOST_DIMENSIONS) not_emulated("a cuDNN tensor of that rank");
    *tensor = (struct tensor){type, rank};
    memcpy(tensor->sizes, sizes, rank * sizeof *sizes);
    return SUCCESS;
}

int cudnnGetTensorNdDescriptor(
    struct tensor *tensor, int room, int *type, int *rank, int *sizes, int *strides) {
    *type = tensor->type;
    *rank = tensor->rank;
    for (int i = tensor->rank - 1, stride = 1; i >= 0; stride *= tensor->sizes[i--]) {
        if (i < room) sizes[i] = tensor->sizes[i];
        if (i < room && strides) strides[i] = stride;
    }
    return SUCCESS;
}

int cudnnCreateFilterDescriptor(struct tensor **filter) {
    return cudnnCreateTensorDescriptor(filter);
}

int cudnnDestroyFilterDescriptor(struct tensor *filter) {
    return cudnnDestroyTensorDescriptor(filter);
}

int cudnnGetFilterNdDescriptor(
    struct tensor *filter, int room, int *type, int *format, int *rank, int *sizes) {
    *format = 0;
    return cudnnGetTensorNdDescriptor(filter, room, type, rank, sizes, NULL);
}

/* ---- Recurrent layers. torch asks where each weight lies in one buffer, and checks the answers.
   Each direction of a layer has a matrix for each gate's input, then one for each gate's state,
   and then one for the projection, if any. All the biases follow all the matrices. ---- */

enum { LSTM = 2, GRU = 3 }; /* cudnnRNNMode_t */

struct rnn { int cell, directions, layers, type; long input, hidden, output; };

static int gates(struct rnn *rnn) { return rnn->cell == LSTM ? 4 : rnn->cell == GRU ? 3 : 1; }
static int item_size(struct rnn *rnn) { return rnn->type == FLOAT ? 4 : rnn->type == DOUBLE ? 8 : 2; }

/* As in cuDNN, each direction counts as a `layer`. */
static long matrix_size(struct rnn *rnn, int layer, int matrix) {
    long input = layer < rnn->directions ? rnn->input : rnn->directions * rnn->output;
    long projection = rnn->output < rnn->hidden ? rnn->output : 0;
    int group = matrix / gates(rnn);
    return rnn->hidden * (group == 0 ? input : group == 1 ? rnn->output : projection);
}

static long matrix_offset(struct rnn *rnn, int layer, int matrix) {
    int in_layer = 2 * gates(rnn) + 1;
    long items = 0;
    for (int i = 0; i < layer * in_layer + matrix; i++)
        items += matrix_size(rnn, i / in_layer, i % in_layer);
    return items * item_size(rnn);
}

static long bias_offset(struct rnn *rnn, int layer, int bias) {
    long items = (2 * gates(rnn) * layer + bias) * rnn->hidden;
    return matrix_offset(rnn, rnn->layers * rnn->directions, 0) + items * item_size(rnn);
}

int cudnnCreateRNNDescriptor(struct rnn **rnn) {
    *rnn = calloc(1, sizeof **rnn);
    return SUCCESS;
}

int cudnnDestroyRNNDescriptor(struct rnn *rnn) {
    free(rnn);
    return SUCCESS;
}

int cudnnSetRNNDescriptor_v8(
    struct rnn *rnn, int algorithm, int cell, int bias_mode, int is_bidirectional, int input_mode,
    int type, int precision, int math, int input, int hidden, int output, int layers) {
    *rnn = (struct rnn){cell, 1 + is_bidirectional, layers, type, input, hidden, output};
    return SUCCESS;
}

int cudnnGetRNNWeightSpaceSize(void *handle, struct rnn *rnn, size_t *size) {
    *size = bias_offset(rnn, rnn->layers * rnn->directions, 0);
    return SUCCESS;
}

int cudnnGetRNNWeightParams(
    void *handle, struct rnn *rnn, int layer, size_t size, char *buffer, int index,
    struct tensor *matrix, void **matrix_at, struct tensor *bias, void **bias_at) {
    if (matrix) *matrix = (struct tensor){rnn->type, 3, {1, matrix_size(rnn, layer, index), 1}};
    if (matrix_at) *matrix_at = buffer + matrix_offset(rnn, layer, index);
    if (bias) *bias = (struct tensor){rnn->type, 3, {1, rnn->hidden, 1}};
    if (bias_at) *bias_at = buffer + bias_offset(rnn, layer, index);
    return SUCCESS;
}

/* The older calls learn the input's size and type only later, from a descriptor of the input. */

static struct rnn *with_input(struct rnn *rnn, struct tensor *input) {
    rnn->type = input->type;
    rnn->input = input->sizes[1];
    return rnn;
}

int cudnnSetRNNDescriptor_v6(void *handle, struct rnn *rnn, int hidden, int layers, void *dropout,
                             int input_mode, int is_bidirectional, int cell) {
    *rnn = (struct rnn){cell, 1 + is_bidirectional, layers, .hidden = hidden, .output = hidden};
    return SUCCESS;
}

int cudnnSetRNNProjectionLayers(void *handle, struct rnn *rnn, int output) {
    rnn->output = output;
    return SUCCESS;
}

int cudnnGetRNNParamsSize(void *handle, struct rnn *rnn, struct tensor *input, size_t *size) {
    return cudnnGetRNNWeightSpaceSize(handle, with_input(rnn, input), size);
}

int cudnnGetRNNLinLayerMatrixParams(
    void *handle, struct rnn *rnn, int layer, struct tensor *input, void *all, char *buffer,
    int index, struct tensor *matrix, void **at) {
    rnn = with_input(rnn, input);
    return cudnnGetRNNWeightParams(handle, rnn, layer, 0, buffer, index, matrix, at, NULL, NULL);
}

int cudnnGetRNNLinLayerBiasParams(
    void *handle, struct rnn *rnn, int layer, struct tensor *input, void *all, char *buffer,
    int index, struct tensor *bias, void **at) {
    rnn = with_input(rnn, input);
    return cudnnGetRNNWeightParams(handle, rnn, layer, 0, buffer, index, NULL, NULL, bias, at);
}
