/* torch.optim.AdamW. The step's verdict holds its bias corrections. */
#include "trainer/optim/optimizer.h"

static void update(const dp_optimizer_options *o, dp_device *device, dp_update_args args) {
    args.rule = DP_RULE_adamw;
    args.epsilon = (float)o->epsilon;
    args.beta1 = (float)o->betas[0];
    args.beta2 = (float)o->betas[1];
    args.beta1_rest = (float)(1 - o->betas[0]);
    args.beta2_rest = (float)(1 - o->betas[1]);
    device->kernels.update(device, &args);
}

const dp_optimizer dp_adamw = {
    .title = "AdamW",
    .keys = (const char *const[]){"optimizer.betas", "optimizer.eps", NULL},
    .slots = {2, {"first_moment", "second_moment"}},
    .update = update,
};
