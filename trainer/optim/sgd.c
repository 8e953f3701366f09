/* torch.optim.SGD, with momentum and with weight decay added to the gradient. */
#include "trainer/optim/optimizer.h"

static void update(const dp_optimizer_options *o, dp_device *device, dp_update_args args) {
    args.rule = DP_RULE_sgd;
    args.beta1 = (float)o->momentum;
    device->kernels.update(device, &args);
}

const dp_optimizer dp_sgd = {
    .title = "SGD",
    .keys = (const char *const[]){"optimizer.momentum", NULL},
    .slots = {1, {"first_moment"}},
    .update = update,
};
