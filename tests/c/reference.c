#include <math.h>
#include <string.h>

#include "problem.h"

static double apply_activation(cbp_activation activation, double z)
{
    switch (activation) {
    case CBP_SIGMOID: return 1 / (1 + exp(-z));
    case CBP_TANH: return tanh(z);
    case CBP_RELU: return fmax(z, 0);
    case CBP_LEAKY_RELU: return z > 0 ? z : 0.01 * z;
    case CBP_ELU: return z > 0 ? z : expm1(z);
    case CBP_SOFTPLUS: return log1p(exp(z));
    case CBP_IDENTITY: return z;
    case CBP_GELU: return z * erfc(-z / sqrt(2)) / 2;
    case CBP_SILU: return z / (1 + exp(-z));
    default: return NAN;
    }
}

void compute_reference_outputs(const problem *p, size_t row, double *h)
{
    const cbp_net *net = &p->net;
    double a[MAX_UNITS], total = 0;
    size_t layer_offset = 0;
    for (size_t j = 0; j < p->input_count; j++) a[j] = get_element(p, p->x, row * p->x_stride + j);
    for (int l = 1; l < net->n_layers; l++) {
        const size_t input_count = (size_t)net->sizes[l - 1], unit_count = (size_t)net->sizes[l];
        for (size_t k = 0; k < unit_count; k++) {
            double z = get_element(p, p->theta, layer_offset + k);
            for (size_t j = 0; j < input_count; j++)
                z += get_element(p, p->theta, layer_offset + (j + 1) * unit_count + k) * a[j];
            h[k] = l < net->n_layers - 1 ? apply_activation(net->activations[l - 1], z) : z;
        }
        memcpy(a, h, unit_count * sizeof *a);
        layer_offset += (input_count + 1) * unit_count;
    }
    for (size_t k = 0; k < p->output_count; k++) {
        if (net->loss == CBP_LOGISTIC) h[k] = apply_activation(CBP_SIGMOID, h[k]);
        if (net->loss == CBP_SOFTMAX || net->loss == CBP_POISSON) h[k] = exp(h[k]);
        total += h[k];
    }
    for (size_t k = 0; net->loss == CBP_SOFTMAX && k < p->output_count; k++) h[k] /= total;
}

static double compute_loss(const cbp_net *net, double h, double y)
{
    const double r = y - h, c = net->loss_parameter;
    switch (net->loss) {
    case CBP_LOGISTIC: return -y * log(h) - (1 - y) * log(1 - h);
    case CBP_SOFTMAX: return -y * log(h);
    case CBP_SQUARED_ERROR: return r * r / 2;
    case CBP_ABSOLUTE_ERROR: return fabs(r);
    case CBP_HUBER: return fabs(r) <= c ? r * r / 2 : c * (fabs(r) - c / 2);
    case CBP_QUANTILE: return fmax(c * r, (c - 1) * r);
    case CBP_POISSON: return h - y * log(h) + (y > 0 ? y * log(y) : 0) - y;
    default: return NAN;
    }
}

double compute_reference_cost(const problem *p)
{
    const cbp_net *net = &p->net;
    double h[MAX_UNITS], sum = 0, total_weight = 0;
    for (size_t i = 0; i < p->row_count; i++) {
        const double w = p->weights ? get_element(p, p->weights, i) : 1;
        compute_reference_outputs(p, i, h);
        for (size_t k = 0; k < p->output_count; k++) {
            const double y = p->labels ? (size_t)p->labels[i] == k
                                       : get_element(p, p->targets, i * p->output_count + k);
            sum += w * compute_loss(net, h[k], y);
        }
        total_weight += w;
    }
    size_t index = 0;
    for (int l = 1; l < net->n_layers; l++) {
        index += (size_t)net->sizes[l]; /* the biases */
        for (int i = 0; i < net->sizes[l - 1] * net->sizes[l]; i++, index++)
            sum += p->l2 / 2 * get_element(p, p->theta, index) * get_element(p, p->theta, index);
    }
    return sum / total_weight;
}
