/* Reads images of 400 numbers from standard input, and prints each one's digit and probability.
 *
 *   python train.py
 *   cc -O2 -I. -I"$(cbp include-dir)" predict.c cbp.c -o predict -lm
 *   ./predict < images.txt
 */
#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

/* Returns NULL on success, or an error message. */
static const char *predict_images(void *workspace, size_t workspace_size)
{
    double image[digits_n_inputs], probabilities[digits_n_outputs];
    for (;;) {
        for (int j = 0; j < digits_n_inputs; j++) {
            const int scan_count = scanf("%lf", &image[j]);
            if (scan_count == EOF && j == 0) return NULL;
            if (scan_count != 1) return "each image must consist of 400 numbers";
        }
        const cbp_status status =
            digits_predict(image, 1, probabilities, workspace, workspace_size);
        if (status != CBP_OK) return cbp_strerror(status);
        const int class_index = digits_class(probabilities);
        printf("%s %.3f\n", digits_labels[class_index], probabilities[class_index]);
    }
}

int main(void)
{
    const size_t workspace_size = digits_workspace_size();
    void *workspace = malloc(workspace_size);
    const char *error = workspace ? predict_images(workspace, workspace_size) : "out of memory";
    free(workspace);
    if (error) fprintf(stderr, "predict: %s\n", error);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
