"""From an LQR to a spiking controller on a chip: `python examples/balancer_to_c.py`.

Eight neurons imitate the rig's LQR, PPO goes on from them with nothing but the reward, and the
better of the two becomes integer C. It needs `pip install ".[torch,report]"`.
"""

import balancer

import spikewright as sw

TASK = "balancer:Balancer-v0"

student = sw.train(TASK, sw.Imitation(teacher=balancer.lqr, steps=100_000), out="runs/student")
tuned = sw.train(TASK, sw.PPO(steps=500_000), init=student, out="runs/tuned")

controllers = {
    "LQR": (balancer.lqr,),
    "imitation": (student.agent.act, student.agent.reset),
    "then PPO": (tuned.agent.act, tuned.agent.reset),
}
for name, controller in controllers.items():
    score, volts = balancer.measure(*controller, episodes=100)
    print(f"{name:<10} {score:6.2f} of 300, at {volts:.2f} V RMS")

# A run that starts from an agent keeps that agent, unless validation finds a better one.
sw.export(tuned, "runs/balancer-firmware", integer=True, prefix="balancer")
sw.report(tuned, "runs/balancer.html")
