/* Line editing with libedit's native API. Its readline() is avoided, because that symbol would
 * resolve to GNU Readline in an interpreter that is linked with it.
 *
 * Actors print from other threads while the user types. During editing, stdout and stderr are
 * therefore redirected to a pipe, and an output thread copies the pipe's data to the screen above
 * the prompt. `lock` protects the editor and the screen. The main script holds it during editing,
 * except while it waits for a key or calls Lua. */
#include "terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <histedit.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

enum {
    MAX_HISTORY_ENTRIES = 1000,
    POLL_INTERVAL_MS = 50,
    PIPE_BYTES = 65536,
    OUTPUT_DELAY_NS = 5000000,
    TAB_STOP = 8
};
/* Stack indexes of the arguments of read_line. */
enum { PROMPT = 1, COMPLETE, IDLE };
/* Delimits the zero-width parts of a prompt, such as colour escape sequences. */
#define ESCAPE_MARKER '\1'

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    EditLine *line;
    History *history;
    char *history_file;
    locale_t locale;
    FILE *screen;
    int stderr_fd; /* A duplicate of the original stderr if that is a terminal, else -1. */
    int pipe[2];
    struct termios cooked;
    unsigned columns;
    bool always_redirected;
    /* Valid only during read_line. */
    lua_State *L;
    const char *prompt;
    bool editing, cancelled;
} editor;

static const char *get_prompt(EditLine *) { return editor.prompt; }

static unsigned get_column_count() {
    struct winsize size;
    return ioctl(STDIN_FILENO, TIOCGWINSZ, &size) || !size.ws_col ? 80 : size.ws_col;
}

/* Erases the prompt and the input, and moves the cursor to the start of the prompt. */
static void erase_line() {
    unsigned column = 0, row = 0;
    bool visible = true;
    for (const char *next = editor.prompt; *next; next++) {
        visible ^= *next == ESCAPE_MARKER;
        column += visible && *next != ESCAPE_MARKER && (*next & 0xC0) != 0x80;
    }
    const LineInfoW *line_info = el_wline(editor.line);
    for (const wchar_t *next = line_info->buffer; next < line_info->cursor; next++) {
        int width = *next == L'\t' ? (int)(TAB_STOP - column % TAB_STOP) : wcwidth(*next);
        column += width < 0 ? 2 : (unsigned)width;
        if (*next == L'\n' || column >= editor.columns) {
            row++;
            column = *next != L'\n' && column > editor.columns ? (unsigned)width : 0;
        }
    }
    if (row) fprintf(editor.screen, "\033[%uA", row);
    fputs("\r\033[J", editor.screen);
}

static void write_above_prompt(const char *text, size_t size) {
    if (editor.editing) erase_line();
    fwrite(text, 1, size, editor.screen);
    if (editor.editing && text[size - 1] != '\n') fputc('\n', editor.screen);
    if (editor.editing) el_set(editor.line, EL_REFRESH);
    fflush(editor.screen);
}

static void drain_output_pipe() {
    static char text[PIPE_BYTES];
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the pipe is non-blocking.
    ssize_t size = read(editor.pipe[0], text, sizeof text);
    if (size > 0) write_above_prompt(text, (size_t)size);
}

static void *run_output_thread(void *) {
    uselocale(editor.locale);
    for (;;) {
        poll(&(struct pollfd){editor.pipe[0], POLLIN, 0}, 1, -1);
        pthread_mutex_lock(&lock);
        drain_output_pipe();
        pthread_mutex_unlock(&lock);
        /* Limits the output rate, so that continuous output does not starve key handling. */
        nanosleep(&(struct timespec){0, OUTPUT_DELAY_NS}, nullptr);
    }
    return nullptr;
}

static void redirect_to_pipe() {
    dup2(editor.pipe[1], STDOUT_FILENO);
    if (editor.stderr_fd >= 0) dup2(editor.pipe[1], STDERR_FILENO);
}

static void begin_editing() {
    drain_output_pipe();
    redirect_to_pipe();
    editor.editing = true;
}

static void end_editing() {
    editor.editing = false;
    if (!editor.always_redirected) {
        dup2(fileno(editor.screen), STDOUT_FILENO);
        if (editor.stderr_fd >= 0) dup2(editor.stderr_fd, STDERR_FILENO);
    }
    drain_output_pipe();
}

/* Restores the terminal modes, because a signal or an actor may end the process during editing. */
static void restore_at_exit() {
    pthread_mutex_lock(&lock);
    if (editor.editing) {
        erase_line();
        tcsetattr(STDIN_FILENO, TCSADRAIN, &editor.cooked);
    }
    editor.always_redirected = false;
    end_editing();
    fflush(editor.screen);
    pthread_mutex_unlock(&lock);
}

/* Calls the Lua function on the stack without holding `lock`. The call is protected, because a Lua
 * error must not unwind through libedit. */
static bool call_unlocked(int arguments, int results) {
    locale_t editor_locale = uselocale(LC_GLOBAL_LOCALE);
    pthread_mutex_unlock(&lock);
    bool succeeded = lua_pcall(editor.L, arguments, results, 0) == 0;
    pthread_mutex_lock(&lock);
    uselocale(editor_locale);
    return succeeded;
}

/* Detects a resize or a resume after suspension. libedit would use SIGWINCH and SIGCONT for this,
 * but the handlers of those signals belong to the application. */
static void sync_terminal_state() {
    struct termios modes;
    bool resumed = !tcgetattr(STDIN_FILENO, &modes) && modes.c_lflag & ICANON;
    if (!resumed && get_column_count() == editor.columns) return;
    if (resumed) {
        el_set(editor.line, EL_PREP_TERM, 0);
        el_set(editor.line, EL_PREP_TERM, 1);
    }
    editor.columns = get_column_count();
    el_resize(editor.line);
    if (!resumed) erase_line();
    el_set(editor.line, EL_REFRESH);
}

/* Waits until stdin is readable, calling the idle callback periodically. Returns false on Ctrl-C.
 */
static bool wait_for_input() {
    for (;;) {
        pthread_mutex_unlock(&lock);
        int ready = poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, POLL_INTERVAL_MS);
        pthread_mutex_lock(&lock);
        editor.cancelled |= mst_take_interrupt();
        if (editor.cancelled) return false;
        sync_terminal_state();
        if (ready > 0) return true;
        lua_pushvalue(editor.L, IDLE);
        call_unlocked(0, 0);
        lua_settop(editor.L, IDLE);
    }
}

static int read_character(EditLine *, wchar_t *character) {
    mbstate_t state = {};
    *character = 0;
    while (wait_for_input()) {
        char byte;
        // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): poll reported input.
        ssize_t size = read(STDIN_FILENO, &byte, 1);
        if (size < 0 && (errno == EINTR || errno == EAGAIN)) continue;
        if (size <= 0) return 0;
        size_t result = mbrtowc(character, &byte, 1, &state);
        if (result <= 1) return 1;
        if (result == (size_t)-1) state = (mbstate_t){};
    }
    return -1;
}

/* The Tab handler. The Lua callback receives the text before the cursor, and returns the text to
 * insert and a listing of the candidates. */
static unsigned char complete_word(EditLine *line, int) {
    lua_State *L = editor.L;
    const LineInfo *line_info = el_line(line);
    lua_pushvalue(L, COMPLETE);
    lua_pushlstring(L, line_info->buffer, (size_t)(line_info->cursor - line_info->buffer));
    if (call_unlocked(1, 2)) {
        size_t size = 0;
        const char *listing = lua_tolstring(L, -1, &size), *insertion = lua_tostring(L, -2);
        if (size) write_above_prompt(listing, size);
        if (insertion && *insertion) el_insertstr(line, insertion);
    }
    lua_settop(L, IDLE);
    return CC_REFRESH;
}

static void bind_keys(EditLine *line) {
    static const char *const bindings[][2] = {{"^I", "complete"},
                                              {"^R", "em-inc-search-prev"},
                                              {"^W", "ed-delete-prev-word"},
                                              {"\033[3~", "ed-delete-next-char"},
                                              {"\033[1~", "ed-move-to-beg"},
                                              {"\033[4~", "ed-move-to-end"},
                                              {"\033[1;5C", "em-next-word"},
                                              {"\033[1;5D", "ed-prev-word"}};
    el_set(line, EL_EDITOR, "emacs");
    el_set(line, EL_ADDFN, "complete", "Complete a name", complete_word);
    for (size_t i = 0; i < sizeof bindings / sizeof *bindings; i++)
        el_set(line, EL_BIND, bindings[i][0], bindings[i][1], nullptr);
    el_source(line, nullptr); /* Loads ~/.editrc. */
}

static bool start_output_thread() {
    if (pipe(editor.pipe)) return false;
    fcntl(editor.pipe[0], F_SETFL, O_NONBLOCK);
    for (int i = 0; i < 2; i++) fcntl(editor.pipe[i], F_SETFD, FD_CLOEXEC);
    sigset_t all_signals, previous_mask;
    pthread_t thread;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    bool started =
        !pthread_create(&thread, nullptr, run_output_thread, nullptr) && !pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
    return started;
}

static bool init_libedit() {
    HistEvent event;
    editor.history = history_init();
    editor.line = el_init("moonstage", stdin, editor.screen, editor.screen);
    if (!editor.history || !editor.line) return false;
    history(editor.history, &event, H_SETSIZE, MAX_HISTORY_ENTRIES);
    history(editor.history, &event, H_SETUNIQUE, 1);
    if (editor.history_file) history(editor.history, &event, H_LOAD, editor.history_file);
    el_set(editor.line, EL_HIST, history, editor.history);
    el_set(editor.line, EL_PROMPT_ESC, get_prompt, ESCAPE_MARKER);
    el_wset(editor.line, EL_GETCFN, read_character);
    bind_keys(editor.line);
    return true;
}

/* open_editor([history_file]) opens the editor, which stays open until the process exits. */
int mst_open_editor(lua_State *L) {
    const char *file = luaL_optstring(L, 1, nullptr);
    if (editor.screen) return luaL_error(L, "the line editor is already open");
    editor.history_file = file ? strdup(file) : nullptr;
    editor.locale = mst_get_utf8_locale();
    int screen = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    editor.screen = screen < 0 ? nullptr : fdopen(screen, "w");
    editor.stderr_fd = isatty(STDERR_FILENO) ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
    /* Otherwise stdio would select full buffering if the first write went to the pipe. */
    setvbuf(stdout, nullptr, _IOLBF, 0);
    locale_t previous_locale = uselocale(editor.locale);
    bool opened = editor.screen && init_libedit() && start_output_thread();
    uselocale(previous_locale);
    if (!opened) return luaL_error(L, "cannot open the line editor: %s", strerror(errno));
    atexit(restore_at_exit);
    return 0;
}

/* redirect_output() keeps the redirection between lines too, so that child processes inherit it. */
int mst_redirect_output(lua_State *L) {
    if (!editor.line) return luaL_error(L, "the line editor is not open");
    editor.always_redirected = true;
    redirect_to_pipe();
    return 0;
}

/* read_line(prompt, complete, idle) returns the line, false after Ctrl-C, or nil at the end of the
 * input. idle() is called periodically while there is no input. */
int mst_read_line(lua_State *L) {
    const char *prompt = luaL_checkstring(L, PROMPT);
    lua_settop(L, IDLE);
    if (!editor.line || editor.L) return luaL_error(L, "the line editor is not open, or is in use");
    fflush(stdout);
    mst_take_interrupt();
    locale_t previous_locale = uselocale(editor.locale);
    pthread_mutex_lock(&lock);
    editor.L = L;
    editor.prompt = prompt;
    editor.cancelled = false;
    editor.columns = get_column_count();
    tcgetattr(STDIN_FILENO, &editor.cooked);
    el_resize(editor.line);
    el_set(editor.line, EL_PREP_TERM, 1); /* Enter raw mode before the prompt is shown. */
    begin_editing();
    int count;
    const char *text = el_gets(editor.line, &count);
    if (editor.cancelled || !text) fputs(editor.cancelled ? "^C\n" : "\n", editor.screen);
    fflush(editor.screen);
    el_set(editor.line, EL_PREP_TERM, 0);
    end_editing();
    editor.L = nullptr;
    pthread_mutex_unlock(&lock);
    uselocale(previous_locale);
    if (editor.cancelled) {
        lua_pushboolean(L, false);
    } else if (text) {
        size_t size = strlen(text);
        lua_pushlstring(L, text, size - (size && text[size - 1] == '\n'));
    } else {
        lua_pushnil(L);
    }
    return 1;
}

/* add_history(entry) saves the history file immediately, so that the entry survives a crash. */
int mst_add_history(lua_State *L) {
    const char *entry = luaL_checkstring(L, 1);
    if (!editor.history) return luaL_error(L, "the line editor is not open");
    HistEvent event;
    locale_t previous_locale = uselocale(editor.locale);
    history(editor.history, &event, H_ENTER, entry);
    if (editor.history_file) history(editor.history, &event, H_SAVE, editor.history_file);
    uselocale(previous_locale);
    return 0;
}
