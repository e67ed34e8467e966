/* Loads any .cbp file, and predicts each row of numbers on standard input.
 *
 *   cbp train iris.csv --output iris.cbp
 *   cc -O2 -I"$(cbp include-dir)" load.c ../predict/cbp.c -o load -lm
 *   echo 5.1 3.5 1.4 0.2 | ./load iris.cbp
 */
#include <stdio.h>
#include <stdlib.h>

#include "cbp.h"

/* Returns the file's contents in memory from malloc, which is aligned enough, or NULL. */
static void *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    const long length = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void *buffer = length < 0 ? NULL : malloc((size_t)length + 1);
    rewind(file);
    if (buffer) *size = fread(buffer, 1, (size_t)length, file);
    fclose(file);
    return buffer;
}

static void print_prediction(const cbp_model *model, const double *outputs)
{
    if (model->labels.count && !model->is_multilabel) {
        const int index = cbp_choose_class(model, outputs);
        printf("%s %.3f\n", cbp_get_string(&model->labels, index, NULL), outputs[index]);
        return;
    }
    for (int k = 0; k < model->n_outputs; k++)
        printf("%.9g%c", outputs[k], k + 1 < model->n_outputs ? ' ' : '\n');
}

/* Returns NULL on success, or an error message. */
static const char *predict_rows(const cbp_model *model, double *x, double *outputs, void *workspace,
                                size_t workspace_size)
{
    for (;;) {
        for (int j = 0; j < model->n_inputs; j++) {
            const int scan_count = scanf("%lf", &x[j]);
            if (scan_count == EOF && j == 0) return NULL;
            if (scan_count != 1) return "each row needs one number per input of the model";
        }
        const cbp_status status = cbp_predict(model, x, 1, (size_t)model->n_inputs, outputs,
                                              workspace, workspace_size, 1);
        if (status != CBP_OK) return cbp_strerror(status);
        print_prediction(model, outputs);
    }
}

static const char *run_model(const void *buffer, size_t size)
{
    cbp_model model;
    const cbp_status status = cbp_load_model(&model, buffer, size);
    if (status != CBP_OK) return cbp_strerror(status);
    const size_t workspace_size = cbp_predict_workspace_size(&model, 1, 1);
    void *workspace = malloc(workspace_size);
    double *values = malloc((size_t)(model.n_inputs + model.n_outputs) * sizeof *values);
    const char *error = "out of memory";
    if (workspace && values)
        error = predict_rows(&model, values, values + model.n_inputs, workspace, workspace_size);
    free(workspace);
    free(values);
    return error;
}

int main(int argc, char **argv)
{
    size_t size = 0;
    void *buffer = argc == 2 ? read_file(argv[1], &size) : NULL;
    const char *error = buffer ? run_model(buffer, size) : "expected one readable .cbp file";
    free(buffer);
    if (error) fprintf(stderr, "load: %s\n", error);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
