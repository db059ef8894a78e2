/* The state files of a simulation. They belong to the simulation, so they survive a node's crash;
 * a write that is still in progress at the crash is lost. */
#include "platform/state_file.h"

#include "backend/sim/simulator.h"
#include "backend/sim/state_file.h"

constexpr int64_t DISK_LATENCY = 2 * MS_MILLISECOND;

void ms__submit_simulated_file_request(ms_system *system, ms__file_request *request) {
    ms__sim_node *node = (ms__sim_node *)system->platform;
    MS_ASSERT(!node->file_request);
    node->file_request = request;
    node->file_request_due = node->sim->now + DISK_LATENCY;
    ms__sim_add_deadline(node->sim, node->file_request_due);
}

static void run_request(ms__map *files, ms__file_request *request) {
    ms__text path = ms__text_init(request->path, sizeof request->path);
    ms__text_print(&path, "%s/%s", *request->directory ? request->directory : "(simulated)",
                   request->name);
    ms__entry *entry = request->is_write ? ms__map_put_or_abort(files, path.data, path.size)
                                         : ms__map_find(files, path.data, path.size);
    request->error = entry ? 0 : UV_ENOENT;
    if (!entry) return;
    if (!entry->value.pointer) entry->value.pointer = ms__calloc_or_abort(sizeof(ms__buffer));
    ms__buffer *file = entry->value.pointer;
    if (request->is_write) {
        ms__buffer_set(file, ms__buffer_reader(&request->contents));
    } else {
        ms__buffer_set(&request->contents, ms__buffer_reader(file));
    }
}

void ms__sim_run_file_request(ms__sim_node *node) {
    ms__file_request *request = node->file_request;
    if (!request || node->is_paused || node->is_stopped) return;
    if (node->file_request_due > node->sim->now) {
        ms__sim_add_deadline(node->sim, node->file_request_due);
        return;
    }
    node->file_request = nullptr;
    run_request(&node->sim->files, request);
    uv_mutex_lock(&node->system->loop.lock);
    request->on_done(request);
    uv_mutex_unlock(&node->system->loop.lock);
}

void ms__sim_free_files(ms_sim *sim) {
    for (ms__entry *entry = nullptr; (entry = ms__map_next(&sim->files, entry));) {
        ms__buffer_clear(entry->value.pointer);
        free(entry->value.pointer);
    }
    ms__map_clear(&sim->files);
}
