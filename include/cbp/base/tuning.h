/* The tuning table: every performance threshold, with its reason.
 *
 * An entry marked [bits] influences the order of a sum, so changing it changes the last bits of
 * results. No such decision may depend on the thread count. Cycle counts are rough estimates for
 * one thread. */
#ifndef CBP_BASE_TUNING_H
#define CBP_BASE_TUNING_H

/* ---- Matrix products ---- */

/* A packed panel of the right operand stays in the L1 cache. [bits] */
#define CBP_PANEL_BYTES 32768
/* Vectors across the widest panel: enough independent sums to hide the FMA latency of one row. */
#define CBP_MAX_PANEL_VECTORS 8
/* Rows of a panel for vectors below 64 bytes, which bounds the terms summed in registers. [bits] */
#define CBP_NARROW_PANEL_DEPTH 128
/* The cost of transposing one vector, in vector multiply-adds. */
#define CBP_TRANSPOSE_COST 5
/* Rows of the left operand that amortize packing a panel with a poor cache layout. */
#define CBP_MIN_ROWS_TO_PACK 48
/* A result that spans more bytes is probably not in the L2 cache, so micro-kernels prefetch it. */
#define CBP_CACHED_RESULT_BYTES (128 << 10)
/* The most rows of the left operand that each panel multiplies, so that they stay in the L2 cache.
 */
#define CBP_MAX_BLOCK_ROWS 264
/* Such blocks are whole micro-kernels of three, four or six rows. */
#define CBP_BLOCK_ROW_MULTIPLE 12
/* Rows whose stride is a multiple of this many bytes compete for a few L1 cache sets. */
#define CBP_ALIASING_STRIDE 512
/* Zero skipping needs one load per multiply-add, so it only wins on a wide panel. */
#define CBP_MIN_SKIPPING_VECTORS 4
/* Below this depth, sampling for zeros costs more than skipping them saves. */
#define CBP_MIN_SKIPPING_DEPTH 32
/* Zeros are skipped if at most this many of 32 samples, plus one per panel vector, are non-zero. */
#define CBP_SKIPPING_BASE_NONZEROS 4
/* A layer with at most this many units uses dot products instead of transposing its inputs, if it
 * has CBP_DOT_INPUTS_PER_UNIT for each unit and once more, to amortize the sums across lanes.
 * [bits] */
#define CBP_MAX_DOT_UNITS 4
#define CBP_DOT_INPUTS_PER_UNIT 24
/* Prefetches are issued in bursts of this many bytes, to amortize the call. */
#define CBP_PREFETCH_BURST_BYTES 256
/* Prefetching runs this much faster than the computation, so that it finishes first. */
#define CBP_PREFETCH_SPEEDUP 1.1

/* Vectors whose activations or sums are computed together, which hides the latency of each
 * operation. [bits] */
#define CBP_INTERLEAVED_VECTORS 4

/* Rows that are encoded together: they amortize reading the encoding, and stay in the L2 cache. */
#define CBP_ENCODER_ROWS 64

/* From this many outputs or rows on, transposing a model's predictions beats scalar stores. */
#define CBP_MIN_TRANSPOSED_PREDICTIONS 16

/* ---- Cost model [bits] ---- */

/* The cost of a training pass, in forward passes. The first layer needs no delta. */
#define CBP_TRAINING_PASSES 2.5
/* The cost of writing one value per weight to memory, in forward passes. */
#define CBP_STORE_PASSES 8
/* Vector multiply-adds per cycle. */
#define CBP_FMA_PER_CYCLE 2
/* Cycles for a vector of activations and their derivatives. */
#define CBP_ACTIVATION_CYCLES 12
/* Cycles to load a vector of inputs. */
#define CBP_INPUT_CYCLES 4
/* A sparse row reads scattered rows of weights: the extra cost of each, as a multiple. */
#define CBP_SPARSE_EXTRA_COST 3
/* The fixed cost of one stored value, in vector multiply-adds. */
#define CBP_SPARSE_ENTRY_COST 4
/* The fixed cost of a shard or of an optimizer step. */
#define CBP_TASK_CYCLES 500
/* Bytes of a partial sum that are written and reduced per cycle. */
#define CBP_PARTIAL_BYTES_PER_CYCLE 16
/* Bytes of weights that are streamed per cycle, once per job. */
#define CBP_WEIGHT_BYTES_PER_CYCLE 8

/* ---- Shards and tiles [bits] ---- */

/* Bounds the reduction, which has few tasks if the network is small. */
#define CBP_MAX_SHARDS 512
/* Up to CBP_FEW_SHARDS shards may add 1/10 to the run time, because they enable threads at all. */
#define CBP_FEW_SHARDS 4
#define CBP_FEW_SHARDS_WORK_RATIO 10
/* Further shards may only add 1/150. */
#define CBP_MANY_SHARDS_WORK_RATIO 150
/* Shards beyond CBP_MANY_SHARDS only help large machines, so they may only add 1/1000. */
#define CBP_MANY_SHARDS 64
#define CBP_EXTRA_SHARDS_WORK_RATIO 1000
/* Bytes for the partial sums of all shards. */
#define CBP_PARTIAL_BUDGET 64e6
/* A large network still gets this many shards, within the larger budget. */
#define CBP_GUARANTEED_SHARDS 8
#define CBP_GUARANTEED_PARTIAL_BUDGET 2e9
/* Bytes for a tile, unless one group of rows needs more. */
#define CBP_TILE_BUDGET (16 << 20)
/* Bytes of weights that stay in the L2 cache beside a tile. A network with more is "large". */
#define CBP_CACHED_WEIGHT_BYTES (256 << 10)
/* Tile rows of a large network, which amortize streaming its weights. */
#define CBP_LARGE_NET_TILE_ROWS 192
/* Tile rows of other networks, so that the tile stays in the L2 cache: rows below
 * CBP_NARROW_ROW_BYTES are narrow. */
#define CBP_NARROW_TILE_ROWS 128
#define CBP_WIDE_TILE_ROWS 64
#define CBP_NARROW_ROW_BYTES 1400
/* Rows below CBP_TINY_ROW_BYTES need more of them to amortize a tile's set-up, and still fit in L1.
 */
#define CBP_TINY_TILE_ROWS 384
#define CBP_TINY_ROW_BYTES 96
/* A stride of more cache lines than this is made odd, so that a column uses every cache set. */
#define CBP_MAX_UNPADDED_LINES 4
/* Bounds the memory of a shared tile. */
#define CBP_MAX_SHARED_ROWS 1024
/* Workers that share a tile exchange its rows, and shards exchange partial sums. Sharing is cheaper
 * while the tile is smaller than this multiple of the weights. */
#define CBP_SHARED_TILE_WEIGHT_RATIO 3
/* With few rows on a first layer of this size, exchanging its sums is cheaper than exchanging its
 * weights, so the layer is partitioned along its inputs. */
#define CBP_MIN_K_PARTITIONED_BYTES (CBP_CACHED_WEIGHT_BYTES / 2)
/* Each partition adds one copy of the layer's sums, which bounds their number and size. */
#define CBP_MAX_K_PARTITIONS 8
#define CBP_K_PARTITION_SPLIT_INPUTS 256
/* Bytes of tiles for each call of a loss callback: they amortize the call, and stay in the L3
 * cache. A large network gets this multiple of its weights, to amortize the partial sums. */
#define CBP_CALLBACK_BLOCK_BYTES 3e6
#define CBP_CALLBACK_WEIGHT_RATIO 8
/* Rows whose gradients are summed in float32 before the sum moves to float64. */
#define CBP_FLUSH_ROWS 8192
/* Inputs in a block of weights: whole vectors and whole micro-kernels in every instance. */
#define CBP_BLOCK_INPUTS 48
/* Layers narrower than this get proportionally more inputs per block, to amortize its set-up. */
#define CBP_BLOCK_UNITS 64
/* Layers wider than this get one group of inputs per block, so that the block stays in cache. */
#define CBP_WIDE_BLOCK_UNITS 4096

/* ---- Orientation of a layer [bits, through the bias gradient] ---- */

/* The cost of the bias and the activation of one vector, in vector multiply-adds. */
#define CBP_ELEMENTWISE_COST 12
/* A left operand that is read by column is slower: the weights with rows in the lanes, beyond this
 * many vectors of units, and column-major inputs with units in the lanes. */
#define CBP_COLUMN_READ_VECTORS 8
#define CBP_COLUMN_READ_COST 1.2
/* The fraction of a transposition that the gradient's products do not recover. */
#define CBP_GRADIENT_TRANSPOSE_SHARE 0.4
/* A near tie goes to units in the lanes if the layer is wide enough to skip zeros. */
#define CBP_SKIPPING_DISCOUNT 0.96
/* With units in the lanes, reading the weights costs as much as this many extra rows. */
#define CBP_WEIGHT_READ_ROWS 2

/* ---- The normal matrix ---- */

/* The multiply-adds for one row, as a fraction of the matrix's elements. */
#define CBP_NORMAL_MATRIX_SHARE 0.4
/* The rows in one product: its two operands stay in the L2 cache beside the patch. [bits] */
#define CBP_MATRIX_CHUNK_ROWS 64
/* The side of a patch. A larger one amortizes forming its operands, and a smaller one gives each
 * worker CBP_MATRIX_TASKS_PER_WORKER tasks. */
#define CBP_MAX_PATCH_SIDE 192
#define CBP_MIN_PATCH_SIDE 48
#define CBP_MATRIX_TASKS_PER_WORKER 3

/* ---- Tasks and threads ---- */

/* Bounds the array in which workers claim tasks. A phase with more work items groups them. */
#define CBP_MAX_TASKS 1024
/* A job above CBP_SHORT_JOB_CYCLES has this many tasks per worker in each phase, so that fast cores
 * can take over work from slow ones. */
#define CBP_TASKS_PER_WORKER 4
/* For that purpose, rows and units are not divided more finely than this: each part repeats the
 * packing of the other operand. */
#define CBP_MIN_PART_SIZE 48
/* A large network divides its layers if its groups of rows would give one worker this multiple of
 * the average work. */
#define CBP_MAX_ROW_IMBALANCE 1.15
/* A long job divides its layers, at one barrier each, if they average this many weights and a task
 * would otherwise have fewer rows than CBP_MIN_UNSPLIT_ROWS to amortize reading them. */
#define CBP_WIDE_LAYER_WEIGHTS 65536
#define CBP_MIN_UNSPLIT_ROWS 96
/* Rounds have barriers and move tiles between cores, so they need tiles of this much work, and this
 * much work for each worker. */
#define CBP_MIN_ROUND_TILE_CYCLES 5e4
#define CBP_ROUND_WORKER_CYCLES 1e6
/* Bytes of tiles for each worker in a round, unless one tile needs more. */
#define CBP_ROUND_BYTES_PER_WORKER (8 << 20)
/* A layer with fewer weights is not divided between workers: the barrier would cost more. */
#define CBP_MIN_SPLIT_WEIGHTS 16384
/* A short prediction uses one shard per worker, which prefetches best, unless each worker has more
 * tiles than this. */
#define CBP_BALANCED_TILES 8
/* Workers divide a layer on its own once it has this many blocks for each. */
#define CBP_MIN_BLOCKS_PER_WORKER 2
/* Vectors from which an update peels a partial vector to align the rest. */
#define CBP_MIN_VECTORS_TO_ALIGN 8
/* The minimum work per worker: to wake an OpenMP thread; to use one that the governor knows to be
 * awake; to wake a thread of Python's pool; and per optimizer step, between which threads spin. */
#define CBP_OPENMP_WORKER_CYCLES 60000.0
#define CBP_AWAKE_WORKER_CYCLES 15000.0
#define CBP_POOL_WORKER_CYCLES 5e5
#define CBP_STEP_WORKER_CYCLES 1.2e4
/* The work between two calls of an abort callback: about 30 ms. */
#define CBP_POLL_CYCLES 1e8
/* A waiting worker spins for some microseconds before it yields, since a yield is a system call. */
#define CBP_SPIN_COUNT 20000
/* A waiting caller polls its abort callback after this many yields. */
#define CBP_YIELDS_PER_POLL 256
/* A long epoch starts with this many steps on one thread to warm the caches, then as many to time
 * them. It is long if it has CBP_LONG_EPOCH_STEPS. */
#define CBP_TRIAL_STEPS 4
#define CBP_LONG_EPOCH_STEPS 32
/* Steps are 20% faster on vectors aligned to a cache line, as long as those fit in the cache. */
#define CBP_MAX_ALIGNED_BYTES (8 << 20)

/* ---- Thread governor ---- */

/* A job below this size ends before a sleeping thread wakes. */
#define CBP_BRIEF_JOB_CYCLES 5e5
/* Below this size, asking the system for the CPU count is measurable, so the result is cached. */
#define CBP_CACHED_CPU_COUNT_CYCLES 5e6
/* A job below this size ends within a few time slices, so one preempted worker dominates it. */
#define CBP_SHORT_JOB_CYCLES 5e7
/* Seconds after which idle OpenMP threads are asleep. */
#define CBP_THREAD_SLEEP_SECONDS 2e-3
/* Seconds that teams may lose against one thread, to absorb a stray delay: the initial credit, and
 * the most that they can earn. */
#define CBP_INITIAL_CREDIT_SECONDS 0.004
#define CBP_MAX_CREDIT_SECONDS 0.012
/* Seconds without threads once the credit is spent. The first outlasts the spinning of BLAS's
 * threads, and the backoff grows while contention persists. */
#define CBP_INITIAL_BACKOFF_SECONDS 0.15
#define CBP_BACKOFF_FACTOR 5
#define CBP_MAX_BACKOFF_SECONDS 3.0

#endif
