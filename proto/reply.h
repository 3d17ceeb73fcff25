/* Encodes the fields of a reply. Each function appends to a payload. */
#pragma once

#include "base/buffer.h"

void reply_hex(struct buffer *reply, const void *bytes, size_t size);
void reply_hex_text(struct buffer *reply, const char *text);
/* Escapes bytes for as long as the result fits in `room`, and returns how many bytes it took. */
size_t reply_binary(struct buffer *reply, const void *bytes, size_t size, size_t room);
/* Appends "E.text", with '?' for each byte that would break the frame. */
void reply_error_text(struct buffer *reply, const char *text);
/* Appends text for an XML element or attribute. What XML forbids, such as a thread name that the
 * kernel cut inside a UTF-8 character, becomes '?', or GDB would reject the whole document. */
void reply_xml_text(struct buffer *reply, const char *text);
