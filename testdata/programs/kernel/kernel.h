/* A program that is built, and patches itself, as the Linux kernel does. */

/* Each function notes that it ran. That is the truth for the tests. */
extern const char *ran[];
extern int ran_count;
#define RAN() (ran[ran_count++] = __func__)
#define KEEP __attribute__((noipa))

int dump_stack(void);
int exported_wrapper(void);
