/* One library is linked and one is loaded, and each pops what the other has pushed. */
#include <dlfcn.h>

void left_push(void), left_pop(void);

int main(void) {
    left_push();
    void *right = dlopen("libright.so", RTLD_NOW | RTLD_LOCAL);
    ((void (*)(void))dlsym(right, "right_push"))();
    left_pop();
    ((void (*)(void))dlsym(right, "right_pop"))();
    dlclose(right);
    left_push();
    left_pop();
}
