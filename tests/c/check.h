/* The checks and small helpers that the C tests share. */
#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int checks_failed;

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            printf("%s:%d: %s: failed: %s\n", __FILE__, __LINE__, __func__, #condition);                               \
            checks_failed++;                                                                                           \
        }                                                                                                              \
    } while (0)

static inline int checks_end(void)
{
    puts(checks_failed ? "some checks failed" : "all checks passed");
    return checks_failed > 0;
}

/* An environment as a host holds it, from a list that ends with NULL. */
static inline char **env_new(const char *const *entries)
{
    size_t count = 0;
    while (entries && entries[count]) count++;
    char **env = calloc(count + 1, sizeof *env);
    for (size_t i = 0; i < count; i++) env[i] = strdup(entries[i]);
    return env;
}
#define ENV(...) env_new((const char *[]) {__VA_ARGS__, NULL})

static inline void env_free(char **env)
{
    for (char **entry = env; entry && *entry; entry++) free(*entry);
    free(env);
}

/* Whether `name` is there exactly once with `value`, or for NULL, is not there. */
static inline bool env_has(char **env, const char *name, const char *value)
{
    size_t length = strlen(name), found = 0, equal = 0;
    for (; env && *env; env++) {
        if (strncmp(*env, name, length) || (*env)[length] != '=') continue;
        found++;
        equal += value && !strcmp(*env + length + 1, value);
    }
    return value ? found == 1 && equal == 1 : found == 0;
}

#endif
