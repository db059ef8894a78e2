/* The public message functions that take a domain. They pass the domain's pool to message/. */
#include "message/writer.h"
#include "runtime/system.h"

void ms_writer_init(ms_writer *writer, ms_domain *domain) {
    ms__writer_init(writer, &domain->pool);
}

enum { MAX_ERROR_TEXT_BYTES = 1024 };

ms_msg *ms_error_new(ms_domain *domain, int status, const char *format, ...) {
    char buffer[MAX_ERROR_TEXT_BYTES];
    ms__text text = ms__text_init(buffer, sizeof buffer);
    va_list arguments;
    va_start(arguments, format);
    ms__text_vprint(&text, format, arguments);
    va_end(arguments);

    ms_writer writer;
    ms_writer_init(&writer, domain);
    ms_write_error(&writer);
    ms_write_table(&writer, 0, 2);
    ms_write_text(&writer, "code");
    ms_write_text(&writer, ms_status_name(status));
    ms_write_text(&writer, "message");
    ms_write_string(&writer, text.data, text.size);
    ms_msg *msg = ms_writer_finish(&writer);
    if (msg) msg->status = (int8_t)status;
    return msg;
}

void ms_msg_free(ms_domain *domain, ms_msg *msg) { ms__msg_free(&domain->pool, msg); }
