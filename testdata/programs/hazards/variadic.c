/* The format is passed on from the slot to which the prologue pushed it. */
#include <stdarg.h>

int format_list(void *state, const char *format, va_list arguments);

int format(void *state, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = format_list(state, format, arguments);
  va_end(arguments);
  return length + 1;
}
