<!-- A gantry gripper over a table. Each task fills in its own things. Metres, kilograms, seconds. -->
<mujoco>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="5"/>
  <default>
    <geom type="box" friction="0.6" solref="0.01 1"/>
    <joint type="slide"/>
    <default class="gripper">
      <geom contype="2" conaffinity="1" friction="1.2"/>
    </default>
  </default>
  <worldbody>
    <geom type="plane" size="1 1 0.1" friction="0.4"/>
    <body name="hand" gravcomp="1" childclass="gripper">
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
      <joint name="z" axis="0 0 1"/>
      <geom pos="0 0 0.06" size="0.015 0.045 0.01" mass="0.5"/>
      <body gravcomp="1">
        <joint name="left" axis="0 1 0" range="0 0.035" armature="0.1"/>
        <geom pos="0 0.004 0.02" size="0.009 0.004 0.03" mass="0.03"/>
      </body>
      <body gravcomp="1">
        <joint name="right" axis="0 -1 0" range="0 0.035" armature="0.1"/>
        <geom pos="0 -0.004 0.02" size="0.009 0.004 0.03" mass="0.03"/>
      </body>
    </body>
    <!-- things -->
  </worldbody>
  <equality>
    <joint joint1="left" joint2="right"/>
  </equality>
  <actuator>
    <position joint="x" kp="800" kv="40" forcerange="-15 15"/>
    <position joint="y" kp="800" kv="40" forcerange="-15 15"/>
    <position joint="z" kp="800" kv="40" forcerange="-15 15"/>
    <position joint="left" kp="600" kv="25" forcerange="-12 12"/>
  </actuator>
</mujoco>
