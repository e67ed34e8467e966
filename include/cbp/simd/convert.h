/* Conversion from any element type to reals. */

/* A binary16 number's value. Its fields are moved into a float, and the exponent is rebased. */
CBP_KERNEL_INLINE float K(decode_half)(uint32_t half)
{
    const uint32_t magnitude = half & 0x7fff;
    uint32_t bits = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
    const float subnormal = (float)(int32_t)magnitude * (1.0f / 16777216);
    uint32_t subnormal_bits;
    float value;
    memcpy(&subnormal_bits, &subnormal, sizeof subnormal_bits);
    const uint32_t is_subnormal = 0u - (magnitude < 0x400);
    bits = (subnormal_bits & is_subnormal) | (bits & ~is_subnormal) | (half & 0x8000) << 16;
    memcpy(&value, &bits, sizeof value);
    return value;
}

CBP_KERNEL_INLINE real K(read_element)(const char *p, const cbp_type type)
{
#define CBP_READ(name, c_type)                                                                     \
    if (type == name) {                                                                            \
        c_type value;                                                                              \
        memcpy(&value, p, sizeof value);                                                           \
        return name == CBP_F16 ? (real)K(decode_half)((uint32_t)value) : (real)value;              \
    }
    CBP_EACH_TYPE(CBP_READ)
#undef CBP_READ
    return 0;
}

CBP_KERNEL_INLINE void K(convert_as)(real *__restrict destination, const char *__restrict source,
                                     cbp_int stride, cbp_int count, const cbp_type type)
{
    const cbp_int size = cbp_get_type_size(type);
    const int run_length =
        size == 1 ? 64 : 16; /* a fixed length, which compilers vectorise even at -O2 */
    cbp_int i = 0;
    if (stride == size)
        for (; i + run_length <= count; i += run_length)
            for (int j = 0; j < run_length; j++)
                destination[i + j] = K(read_element)(source + (i + j) * size, type);
    for (; i < count; i++) destination[i] = K(read_element)(source + i * stride, type);
}

/* Converts `count` values that are `stride` bytes apart. */
CBP_KERNEL void K(convert)(real *destination, const void *source, cbp_int stride, cbp_int count,
                           cbp_type type)
{
    if (type == CBP_REAL_TYPE && stride == sizeof(real)) {
        memcpy(destination, source, (size_t)count * sizeof(real));
        return;
    }
#define CBP_CONVERT(name, c_type)                                                                  \
    if (CBP_HAS_TYPE(name) && type == name)                                                        \
        K(convert_as)(destination, (const char *)source, stride, count, name);
    CBP_EACH_TYPE(CBP_CONVERT)
#undef CBP_CONVERT
}
