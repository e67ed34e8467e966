/* The services of the operating system and of OpenMP that _core.pyx needs. */
#ifdef _OPENMP
#include <omp.h>
#define CBP_HAS_OPENMP 1
#define cbp_get_openmp_max_threads omp_get_max_threads
#define cbp_get_team_size omp_get_num_threads
#else
#define CBP_HAS_OPENMP 0
#define cbp_get_openmp_max_threads() 1
#define cbp_get_team_size() 1
#endif

/* The CPUs that OpenMP binds its threads to, or 0 if it does not bind them. */
static int cbp_count_bound_cpus(void)
{
    int count = 0;
#if defined(_OPENMP) && _OPENMP >= 201511
    for (int i = 0; i < omp_get_num_places(); i++) count += omp_get_place_num_procs(i);
#endif
    return count;
}

/* A monotonic clock. */
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
static double cbp_get_seconds(void)
{
    LARGE_INTEGER count, frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    return (double)count.QuadPart / (double)frequency.QuadPart;
}
#else
#include <time.h>
static double cbp_get_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif

#if defined(_OPENMP) && !defined(_WIN32)
#include <pthread.h>

static void *cbp_wait_for_mutex(void *mutex)
{
    pthread_mutex_lock((pthread_mutex_t *)mutex);
    pthread_mutex_unlock((pthread_mutex_t *)mutex);
    return NULL;
}

/* Whether the system can create the threads of the caller's next OpenMP team. OpenMP terminates the
 * process if it cannot. It keeps the threads of a caller's last team, so only a larger one needs a
 * trial.
 */
static int cbp_can_start_team(int size)
{
    static __thread int last_size = 1;
    if (size > last_size) {
        pthread_t threads[CBP_MAX_THREADS];
        pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        int n = last_size;
        pthread_mutex_lock(&mutex);
        while (n < size && pthread_create(&threads[n], NULL, cbp_wait_for_mutex, &mutex) == 0) n++;
        pthread_mutex_unlock(&mutex);
        for (int i = last_size; i < n; i++) pthread_join(threads[i], NULL);
        if (n < size) return 0;
    }
    last_size = size;
    return 1;
}
#else
#define cbp_can_start_team(size) 1
#endif

/* In a virtual machine, Linux may treat an idle core as busy and wake a worker on its caller's
 * core, where both stay for many milliseconds. A worker that runs on `cpu` moves to another. */
#ifdef __linux__
#include <sched.h>
#define cbp_get_current_cpu sched_getcpu
static void cbp_migrate_from_cpu(int cpu)
{
    cpu_set_t allowed, others;
    if (cpu < 0 || sched_getcpu() != cpu || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
#define cbp_get_current_cpu() 0
#define cbp_migrate_from_cpu(cpu) ((void)(cpu))
#endif
