/* The display width of UTF-8 text, in terminal columns. */
#include "terminal.h"

#include <pthread.h>
#include <wchar.h>

static locale_t utf8_locale;

static void create_utf8_locale() {
    utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    if (!utf8_locale) utf8_locale = newlocale(LC_CTYPE_MASK, "", nullptr);
}

locale_t mst_get_utf8_locale() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_utf8_locale);
    return utf8_locale;
}

/* get_width(text) returns the column count. An invalid byte, or a character whose width is unknown,
 * counts as one column. */
int mst_get_width(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    lua_Integer column_count = 0;
    locale_t previous_locale = uselocale(mst_get_utf8_locale());
    for (size_t offset = 0; offset < size;) {
        wchar_t character;
        size_t length = mbrtowc(&character, text + offset, size - offset, &(mbstate_t){});
        bool is_valid = length >= 1 && length <= size - offset;
        int width = is_valid ? wcwidth(character) : -1;
        column_count += width < 0 ? 1 : width;
        offset += is_valid ? length : 1;
    }
    uselocale(previous_locale);
    lua_pushinteger(L, column_count);
    return 1;
}
