/* The PCG64 generator, with the same seeding and the same streams as numpy.random.default_rng. */
#ifndef CBP_BASE_RANDOM_H
#define CBP_BASE_RANDOM_H

#include "types.h"

/* MSVC and 32-bit CPUs have no 128-bit integer type. Arithmetic is modulo 2^128. */
typedef struct cbp_uint128 {
    uint64_t high, low;
} cbp_uint128;

CBP_INLINE cbp_uint128 cbp_make_uint128(uint64_t high, uint64_t low)
{
    const cbp_uint128 value = {high, low};
    return value;
}

CBP_INLINE cbp_uint128 cbp_add_uint128(cbp_uint128 a, cbp_uint128 b)
{
    return cbp_make_uint128(a.high + b.high + (a.low + b.low < a.low), a.low + b.low);
}

CBP_INLINE cbp_uint128 cbp_multiply_uint128(cbp_uint128 a, cbp_uint128 b)
{
    const uint64_t a0 = (uint32_t)a.low, a1 = a.low >> 32, b0 = (uint32_t)b.low, b1 = b.low >> 32;
    const uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
    const uint64_t carry = a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32);
    return cbp_make_uint128(carry + a.high * b.low + a.low * b.high, a.low * b.low);
}

/* One step of a linear congruential generator: state = multiplier * state + increment. */
typedef struct cbp_random {
    cbp_uint128 state, increment;
} cbp_random;

#define CBP_PCG_MULTIPLIER                                                                         \
    cbp_make_uint128(UINT64_C(0x2360ED051FC65DA4), UINT64_C(0x4385DF649FCCF645))

/* Takes a step, and returns the XSL-RR permutation of the new state. */
CBP_INLINE uint64_t cbp_draw_bits(cbp_random *generator)
{
    generator->state = cbp_add_uint128(cbp_multiply_uint128(generator->state, CBP_PCG_MULTIPLIER),
                                       generator->increment);
    const uint64_t folded = generator->state.high ^ generator->state.low;
    const unsigned rotation = (unsigned)(generator->state.high >> 58);
    return folded >> rotation | folded << ((64 - rotation) & 63);
}

/* A multiple of 2^-53 in [0, 1). */
CBP_INLINE double cbp_draw_fraction(cbp_random *generator)
{
    return (double)(cbp_draw_bits(generator) >> 11) / 9007199254740992.0;
}

/* SeedSequence's hash. Each call multiplies `key` by `key_factor`. */
CBP_INLINE uint32_t cbp_hash_seed_word(uint32_t word, uint32_t *key, uint32_t key_factor)
{
    word ^= *key;
    *key *= key_factor;
    word *= *key;
    return word ^ word >> 16;
}

/* Expands `seed` to a state and an increment, through SeedSequence's pool of four words. */
CBP_LOCAL cbp_random cbp_seed_random(uint64_t seed)
{
    uint32_t pool[4] = {(uint32_t)seed, (uint32_t)(seed >> 32), 0, 0};
    uint32_t input_key = 0x43B0D7E5, output_key = 0x8B51F9DD;
    const uint32_t input_factor = 0x931E8875, output_factor = 0x58F38DED;
    for (int i = 0; i < 4; i++) pool[i] = cbp_hash_seed_word(pool[i], &input_key, input_factor);
    for (int source = 0; source < 4; source++)
        for (int i = 0; i < 4; i++) {
            if (i == source) continue;
            const uint32_t hash = cbp_hash_seed_word(pool[source], &input_key, input_factor);
            pool[i] = 0xCA01F9DD * pool[i] - 0x4973F715 * hash;
            pool[i] ^= pool[i] >> 16;
        }
    uint64_t words[4] = {0, 0, 0, 0};
    for (int i = 0; i < 8; i++)
        words[i / 2] |= (uint64_t)cbp_hash_seed_word(pool[i % 4], &output_key, output_factor)
                        << 32 * (i % 2);

    cbp_random generator;
    generator.increment = cbp_make_uint128(words[2] << 1 | words[3] >> 63, words[3] << 1 | 1);
    generator.state = cbp_add_uint128(generator.increment, cbp_make_uint128(words[0], words[1]));
    cbp_draw_bits(&generator);
    return generator;
}

/* The equivalent of PCG64.jumped(jump_count). A jump is 2^128 / the golden ratio steps, which are
 * composed by repeated squaring. */
CBP_LOCAL void cbp_jump_random(cbp_random *generator, uint64_t jump_count)
{
    cbp_uint128 step_count = cbp_multiply_uint128(
        cbp_make_uint128(UINT64_C(0x9E3779B97F4A7C15), UINT64_C(0xF39CC0605CEDC835)),
        cbp_make_uint128(0, jump_count));
    cbp_uint128 multiplier = CBP_PCG_MULTIPLIER, increment = generator->increment;
    while (step_count.high | step_count.low) {
        if (step_count.low & 1)
            generator->state =
                cbp_add_uint128(cbp_multiply_uint128(generator->state, multiplier), increment);
        increment = cbp_add_uint128(cbp_multiply_uint128(increment, multiplier), increment);
        multiplier = cbp_multiply_uint128(multiplier, multiplier);
        step_count =
            cbp_make_uint128(step_count.high >> 1, step_count.low >> 1 | step_count.high << 63);
    }
}

/* Generator.permutation(count): a Fisher-Yates shuffle from the last index, with masked rejection
 * sampling. An index below 2^32 consumes half of a draw, the low half first. */
CBP_LOCAL void cbp_draw_permutation(cbp_random generator, int64_t *order, cbp_int count)
{
    uint64_t mask = UINT64_MAX, bits = 0;
    int has_high_half = 0;
    for (cbp_int i = 0; i < count; i++) order[i] = i;
    for (cbp_int i = count - 1; i > 0;) {
        while (mask >> 1 >= (uint64_t)i) mask >>= 1;
        bits = has_high_half ? bits >> 32 : cbp_draw_bits(&generator);
        has_high_half = !has_high_half && mask <= UINT32_MAX;
        /* A rejected draw swaps index i with itself, which avoids an unpredictable branch. */
        const int is_accepted = (bits & mask) <= (uint64_t)i;
        const cbp_int j = is_accepted ? (cbp_int)(bits & mask) : i;
        const int64_t value = order[j];
        order[j] = order[i];
        order[i] = value;
        i -= is_accepted;
    }
}

#endif
