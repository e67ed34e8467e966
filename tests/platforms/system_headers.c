/* cbp compiles before and after the system's headers, as C and as C++. Those of Windows define
 * macros with common names, such as small, near, min and max. */
#define CBP_IMPLEMENTATION
#define CBP_STATIC
#define CBP_MULTITHREADED
#define CBP_ALL_OPERATIONS

#ifdef INCLUDE_CBP_FIRST
#include "cbp.h"
#endif

#ifdef _WIN32
#include <windows.h>
/* MinGW defines this for the resource compiler only, and Microsoft's rpcndr.h always. */
#define small char
#else
#include <mach/mach.h>
#include <sys/param.h>
#include <unistd.h>
#endif

#include "cbp.h"
#include "cbp/runtime/epoch.h"
#include "cbp/runtime/governor.h"
