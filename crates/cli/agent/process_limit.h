#pragma once

/* Returns the name of a limit on processes that the node's ranks could reach if they all planned at once, or NULL. */
const char *limit_in_the_way(void);
