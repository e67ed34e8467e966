/* A rank-two update of a symmetric matrix, and a product with the result, in one pass.
 *
 * The size is a multiple of CBP_GROUP_SIZE. The matrix stores its rows consecutively, each only as
 * far as the end of the group that contains its diagonal element. */

/* A = scale A + p s' + q t', and then y = A x. The update must be symmetric. `vectors` holds s, t,
 * p, q, x and y, one after another. */
CBP_KERNEL void K(update_and_multiply_symmetric)(void *matrix, cbp_int size, double scale,
                                                 void *vectors)
{
    enum { row_count = CBP_REGISTERS == 32 ? 4 : 2 };
    const real *s = (const real *)vectors, *t = s + size, *p = t + size, *q = p + size,
               *x = q + size;
    real *y = (real *)vectors + 5 * size, *rows = (real *)matrix;
    memset(y, 0, (size_t)size * sizeof(real));
    for (cbp_int first = 0; first < size; first += row_count) {
        const cbp_int diagonal_start = first & -CBP_GROUP_SIZE,
                      length = diagonal_start + CBP_GROUP_SIZE;
        vec p_i[row_count], q_i[row_count], x_i[row_count], sums[row_count];
        CBP_UNROLL
        for (int i = 0; i < row_count; i++) {
            p_i[i] = K(splat)(p[first + i]), q_i[i] = K(splat)(q[first + i]);
            x_i[i] = K(splat)(x[first + i]), sums[i] = K(splat)(0);
        }
        for (cbp_int j = 0; j < length; j += LANES) {
            const vec s_j = K(load)(s + j), t_j = K(load)(t + j), x_j = K(load)(x + j);
            vec y_j = K(load)(y + j);
            CBP_UNROLL
            for (int i = 0; i < row_count; i++) {
                real *element = rows + i * length + j;
                const vec a =
                    K(fma)(p_i[i], s_j, K(fma)(q_i[i], t_j, K(load)(element) * (real)scale));
                K(store)(element, a);
                sums[i] = K(fma)(a, x_j, sums[i]);
                y_j = K(fma)(a, x_i[i], y_j);
            }
            if (j < diagonal_start) K(store)(y + j, y_j); /* the mirrored elements' terms */
        }
        CBP_UNROLL
        for (int i = 0; i < row_count; i++) y[first + i] += K(sum_lanes)(sums[i]);
        rows += row_count * length;
    }
}
