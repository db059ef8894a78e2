/* Reads the machine's CPU and memory usage from the operating system. */
#include "vm/host_metrics.h"

#include "vm/errors.h"

static void set_number(lua_State *L, const char *name, double number) {
    lua_pushnumber(L, number);
    lua_setfield(L, -2, name);
}

/* Adds up the CPU times of all processors, in milliseconds since boot. */
static void read_cpu_times(double *busy, double *total) {
    uv_cpu_info_t *cpus;
    int count;
    if (uv_cpu_info(&cpus, &count)) return;
    for (int i = 0; i < count; i++) {
        const struct uv_cpu_times_s *times = &cpus[i].cpu_times;
        uint64_t busy_time = times->user + times->nice + times->sys + times->irq;
        *busy += (double)busy_time;
        *total += (double)(busy_time + times->idle);
    }
    uv_free_cpu_info(cpus, count);
}

/* Returns nothing in a simulation, which must not depend on the machine. */
static int get_host_metrics(lua_State *L) {
    if (ms_system_config(ms_domain_system(msl_check_system(L)->domain))->simulator) return 0;
    double busy = 0, total = 0, load[3];
    size_t resident = 0;
    read_cpu_times(&busy, &total);
    uv_loadavg(load);
    uv_resident_set_memory(&resident);
    lua_createtable(L, 0, 6);
    set_number(L, "busy", busy);
    set_number(L, "total", total);
    set_number(L, "load", load[0]);
    msl_pushint(L, ms_get_cpu_count());
    lua_setfield(L, -2, "cores");
    msl_pushint(L, (int64_t)resident);
    lua_setfield(L, -2, "heap");
    msl_pushint(L, (int64_t)ms_get_memory_limit());
    lua_setfield(L, -2, "heap_max");
    return 1;
}

const luaL_Reg msl_host_metrics_functions[] = {{"get_host_metrics", get_host_metrics},
                                               {nullptr, nullptr}};
